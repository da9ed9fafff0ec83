//! A CA that signs whatever a test asks for. Every key is made on the spot.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};

pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

pub struct Ca {
    issuer: Issuer<'static, KeyPair>,
    pub pem: String,
}

#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

impl Pair {
    pub fn pem(&self) -> String {
        format!("{}{}", self.certificate, self.key)
    }
}

impl Ca {
    pub fn new(name: &str) -> Self {
        Self::below(name, None)
    }

    pub fn below(name: &str, parent: Option<&Self>) -> Self {
        let (mut params, key) = (subject(name, None), new_key());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let signed = match parent {
            Some(parent) => params.signed_by(&key, &parent.issuer),
            None => params.self_signed(&key),
        };
        Self { pem: signed.unwrap().pem(), issuer: Issuer::new(params, key) }
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub fn issue(&self, params: CertificateParams) -> Pair {
        let key = new_key();
        Pair {
            certificate: params.signed_by(&key, &self.issuer).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// Grants a request for a day, as `edit` then changes it.
    pub fn sign(&self, request: &str, edit: impl FnOnce(&mut CertificateParams)) -> String {
        let mut request = CertificateSigningRequestParams::from_pem(request).unwrap();
        request.params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        valid(&mut request.params, SystemTime::now() - HOUR, DAY);
        edit(&mut request.params);
        request.signed_by(&self.issuer).unwrap().pem()
    }
}

pub fn valid(params: &mut CertificateParams, from: SystemTime, lifetime: Duration) {
    params.not_before = from.into();
    params.not_after = (from + lifetime).into();
}

pub fn self_signed(params: CertificateParams) -> Pair {
    let key = new_key();
    Pair { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
}

/// What a kubelet made for itself this long ago, when it was given no certificate.
pub fn kubelet_default(host: &str, age: Duration) -> Pair {
    let ca = Ca::new(&format!("{host}-ca@1700000000"));
    let mut params = serving(host, &[host]);
    params.distinguished_name = subject(&format!("{host}@1700000000"), None).distinguished_name;
    valid(&mut params, SystemTime::now() - age, 365 * DAY);
    let pair = ca.issue(params);
    Pair { certificate: pair.certificate + &ca.pem, ..pair }
}

pub fn subject(common_name: &str, organization: Option<&str>) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

pub fn node_subject(node: &str) -> CertificateParams {
    subject(&format!("system:node:{node}"), Some("system:nodes"))
}

/// A node's subject with these names and IPs, valid for a day from an hour ago.
pub fn serving(node: &str, names: &[&str]) -> CertificateParams {
    let mut params = node_subject(node);
    let names = names.iter().map(|name| name.to_string()).collect::<Vec<_>>();
    params.subject_alt_names = CertificateParams::new(names).unwrap().subject_alt_names;
    valid(&mut params, SystemTime::now() - HOUR, DAY);
    params
}

pub fn request(node: &str, names: &[&str]) -> String {
    serving(node, names).serialize_request(&new_key()).unwrap().pem().unwrap()
}

/// P-256, as a kubelet's keys are. rcgen's default is P-384, which takes ten times as long to verify.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}
