//! What the readers of Nodes and CertificateSigningRequests share.

use std::time::SystemTime;

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequestCondition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer};

pub(crate) const NODES: &str = "/api/v1/nodes";
pub(crate) const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

/// How far a request has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Pending,
    Approved,
    /// With the condition's reason and message.
    Denied(String),
    /// With the condition's reason and message.
    Failed(String),
    Issued(Vec<u8>),
}

impl Phase {
    /// Reads a request's `status.conditions` and `status.certificate`.
    pub(crate) fn of(
        conditions: &[CertificateSigningRequestCondition],
        certificate: Option<&ByteString>,
    ) -> Self {
        let words_of = |kind: &str| {
            let condition = conditions.iter().find(|condition| condition.type_ == kind)?;
            let words = [&condition.reason, &condition.message].into_iter().flatten();
            Some(words.map(String::as_str).collect::<Vec<_>>().join(": "))
        };
        if let Some(words) = words_of("Denied") {
            Self::Denied(words)
        } else if let Some(words) = words_of("Failed") {
            Self::Failed(words)
        } else if let Some(pem) = certificate.filter(|pem| !pem.0.is_empty()) {
            Self::Issued(pem.0.clone())
        } else if words_of("Approved").is_some() {
            Self::Approved
        } else {
            Self::Pending
        }
    }
}

/// The time now, as the API writes it.
pub(crate) fn now() -> Option<Time> {
    SystemTime::now().try_into().ok().map(Time)
}

/// Go writes an empty list or map as `null`.
pub(crate) fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// Escapes a name for a URL's path. A request's name may hold spaces, `?` or `#`.
#[cfg(feature = "cli")]
pub(crate) fn path_segment(name: &str) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(name, ESCAPED).to_string()
}
