//! The checks on a signer's answer that do not depend on the time.

use std::time::SystemTime;

use rustls::crypto::CryptoProvider;

use super::{Assessment, Certificate, KeyedRequest, Names, Pair, Profile, Requirements, Trust};
use crate::{Error, files};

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
    let required = Requirements {
        profile: Profile::SERVING,
        node_name: Some(asked.request.node_name()),
        names: Names::Listed(asked.request.names()),
        trust: trust.map(|trust| trust as _),
    };
    match Assessment::new(&pair.certificate, &required, now).lasting_faults().next() {
        Some(fault) => Err(Error::invalid(format!("it {fault}"))),
        None => Ok(pair),
    }
}
