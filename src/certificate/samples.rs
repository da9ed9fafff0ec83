//! Certificates for unit tests.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use super::{KeyedRequest, Pair, Profile};
use crate::signer::{Authority, Terms};
use crate::{Error, KeyType, Name, crypto};

pub(crate) static CA: LazyLock<Authority> =
    LazyLock::new(|| Authority::generate("sample CA").unwrap());

/// Addresses in 192.0.2.0/24.
pub(crate) fn ips(last_octets: &[u8]) -> Vec<Name> {
    last_octets.iter().map(|last| Name::Ip([192, 0, 2, *last].into())).collect()
}

/// Parses `DNS:name` or `IP:address`.
pub(crate) fn name(text: &str) -> Name {
    match text.split_once(':').unwrap() {
        ("IP", ip) => Name::Ip(ip.parse().unwrap()),
        (_, name) => Name::Dns(name.to_owned()),
    }
}

impl KeyedRequest {
    /// For a serving certificate.
    pub(crate) fn new(
        node_name: &str,
        names: &[Name],
        key_type: KeyType,
        lifetime: Option<Duration>,
    ) -> Result<Self, Error> {
        Self::generate(Profile::SERVING, node_name, names, key_type, lifetime)
    }
}

pub(crate) fn request(names: &[Name]) -> KeyedRequest {
    KeyedRequest::new("node-a", names, KeyType::default(), None).unwrap()
}

pub(crate) fn request_as(profile: &'static Profile, names: &[Name]) -> KeyedRequest {
    KeyedRequest::generate(profile, "node-a", names, KeyType::default(), None).unwrap()
}

pub(crate) fn grant(asked: &KeyedRequest, not_before: SystemTime, lifetime: Duration) -> Pair {
    let terms = Terms::granting(&asked.request, not_before);
    let terms = Terms { not_before, not_after: not_before + lifetime, ..terms };
    Pair::new(CA.issue(&terms).unwrap(), asked.key.clone(), &crypto::provider()).unwrap()
}

/// A pair for node-a, from [`CA`].
pub(crate) fn issue(names: &[Name], not_before: SystemTime, lifetime: Duration) -> Pair {
    grant(&request(names), not_before, lifetime)
}
