//! The checks on a signer's answer that do not depend on the time.

use std::time::SystemTime;

use rustls::crypto::CryptoProvider;

use super::{Certificate, KeyedRequest, Pair, Trust, uncovered};
use crate::{Error, files, text};

/// Pairs an answer with its request's key, if it is what was asked for.
pub(crate) fn check_answer(
    answer: &[u8],
    asked: &KeyedRequest,
    trust: Option<&Trust>,
    now: SystemTime,
    provider: &CryptoProvider,
) -> Result<Pair, Error> {
    let certificate = Certificate::from_pem(&files::decode(answer))?;
    let pair = Pair::new(certificate, asked.key.clone(), provider)?;
    let (certificate, request) = (&pair.certificate, &asked.request);
    let missing = uncovered(request.names(), certificate.names());
    let fault = if !certificate.belongs_to(request.node_name()) {
        format!("its subject is {}", text::quoted(certificate.subject()))
    } else if !missing.is_empty() {
        format!("it lacks {}", text::list(missing))
    } else if !certificate.is_for_servers() {
        "it is not for server use".to_owned()
    } else if let Some(Err(error)) = trust.map(|trust| trust.verify(certificate, now, provider)) {
        let issuer = text::quoted(certificate.issuer());
        format!("it is issued by {issuer}, and does not chain to the signer's CA bundle ({error})")
    } else {
        return Ok(pair);
    };
    Err(Error::invalid(fault))
}
