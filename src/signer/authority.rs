//! A certificate authority in memory.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyUsagePurpose,
    SubjectPublicKeyInfo,
};

use crate::certificate::{Key, Pair, Profile, request_params};
use crate::{Answer, Certificate, Error, KeyType, Name, SigningRequest, clock, crypto};

/// A CA whose subject is one common name.
#[derive(Debug)]
pub(crate) struct Authority(pub(crate) Pair);

/// What a node's certificate says.
pub(crate) struct Terms<'a> {
    pub(crate) profile: &'static Profile,
    pub(crate) node_name: &'a str,
    pub(crate) names: &'a [Name],
    /// A DER SubjectPublicKeyInfo.
    pub(crate) public_key: &'a [u8],
    pub(crate) not_before: SystemTime,
    pub(crate) not_after: SystemTime,
}

impl<'a> Terms<'a> {
    /// Grants a request from `now`, for a year unless it asks otherwise.
    pub(crate) fn granting(request: &'a SigningRequest, now: SystemTime) -> Self {
        let lifetime = request.lifetime().unwrap_or(YEAR);
        // Backdating allows for slow clients, but would use up a short lifetime.
        let is_long = lifetime >= Duration::from_hours(8);
        let backdate = if is_long { Duration::from_mins(5) } else { Duration::ZERO };
        Self {
            profile: request.profile(),
            node_name: request.node_name(),
            names: request.names(),
            public_key: request.public_key(),
            not_before: now - backdate,
            not_after: now - backdate + lifetime,
        }
    }
}

impl Authority {
    /// The CA never expires and has always been valid, so that no clock, however wrong when the CA
    /// was made, forces its clients to be given a new one.
    pub(crate) fn generate(name: &str) -> Result<Self, Error> {
        self_signed(ca_params(name), UNIX_EPOCH, clock::from_unix(i64::MAX)).map(Self)
    }

    pub(crate) fn answer(&self, terms: &Terms<'_>) -> Answer {
        match self.issue(terms) {
            Ok(certificate) => Answer::Issued(certificate.to_pem().into()),
            Err(error) => Answer::Failed(error.to_string()),
        }
    }

    pub(crate) fn issue(&self, terms: &Terms<'_>) -> Result<Certificate, Error> {
        let mut params = leaf_params(terms.profile, terms.node_name, terms.names)?;
        params.use_authority_key_identifier_extension = true;
        finish(&mut params, terms.not_before, terms.not_after)?;

        let own = ca_params(self.0.certificate.common_name().unwrap_or_default());
        let key = self.0.key.for_rcgen()?;
        let subject_key =
            SubjectPublicKeyInfo::from_der(terms.public_key).map_err(Error::crypto)?;
        let signed = params.signed_by(&subject_key, &Issuer::from_params(&own, &*key));
        Certificate::from_chain(vec![signed.map_err(Error::crypto)?.into()])
    }
}

/// A self-signed pair that lets a kubelet start, and that nobody trusts.
#[cfg(feature = "cli")]
pub(crate) fn placeholder(names: &[Name], now: SystemTime) -> Result<Pair, Error> {
    let mut params = leaf_params(Profile::SERVING, "", names)?;
    params.distinguished_name = common_name(Certificate::PLACEHOLDER_ISSUER);
    self_signed(params, now - Duration::from_hours(1), now + YEAR)
}

fn self_signed(
    mut params: CertificateParams,
    from: SystemTime,
    to: SystemTime,
) -> Result<Pair, Error> {
    let key = Key::generate(KeyType::default())?;
    finish(&mut params, from, to)?;
    let signed = params.self_signed(&*key.for_rcgen()?).map_err(Error::crypto)?;
    Pair::new(Certificate::from_chain(vec![signed.into()])?, key, &crypto::provider())
}

fn leaf_params(
    profile: &Profile,
    node_name: &str,
    names: &[Name],
) -> Result<CertificateParams, Error> {
    let mut params = request_params(node_name, names)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![profile.purpose.for_rcgen.clone()];
    Ok(params)
}

fn common_name(name: &str) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    subject
}

fn ca_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = common_name(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    params
}

/// Sets the dates and a random serial number.
fn finish(params: &mut CertificateParams, from: SystemTime, to: SystemTime) -> Result<(), Error> {
    params.not_before = clock::clamp(from).into();
    params.not_after = clock::clamp(to).into();
    params.serial_number = Some(crypto::random::<16>()?.to_vec().into());
    Ok(())
}

const YEAR: Duration = Duration::from_hours(365 * 24);
