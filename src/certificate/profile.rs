//! What differs between the kinds of certificate that a kubelet has.

use x509_parser::asn1_rs::Oid;
use x509_parser::oid_registry::OID_X509_EXT_EXTENDED_KEY_USAGE;
use x509_parser::prelude::{FromDer, X509Certificate};

/// A kind of kubelet certificate.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Profile {
    /// The `spec.signerName` of its requests.
    pub(crate) signer_name: &'static str,
    /// The `spec.usages` of its requests.
    pub(crate) usages: &'static [&'static str],
    /// What the name of each request starts with.
    pub(crate) request_prefix: &'static str,
    /// The extended key usage that the certificate has to allow.
    pub(crate) purpose: Purpose,
}

/// An extended key usage.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Purpose {
    /// As messages spell it.
    pub(crate) name: &'static str,
    /// The contents of its DER object identifier.
    pub(crate) oid: &'static [u8],
}

impl Profile {
    /// The certificate that a kubelet serves.
    pub(crate) const SERVING: &'static Self = &Self {
        signer_name: "kubernetes.io/kubelet-serving",
        usages: &["digital signature", "server auth"],
        request_prefix: "kubelet-serving",
        purpose: Purpose { name: "server use", oid: &[43, 6, 1, 5, 5, 7, 3, 1] },
    };
}

/// A certificate's extended key usages, as the contents of their identifiers. With none, it may be
/// used for anything.
#[derive(Default)]
pub(super) struct Purposes(Vec<Vec<u8>>);

impl Purposes {
    const ANY: &[u8] = &[85, 29, 37, 0];

    pub(super) fn of(certificate: &X509Certificate<'_>) -> Self {
        let extension = certificate.get_extension_unique(&OID_X509_EXT_EXTENDED_KEY_USAGE);
        let listed =
            extension.ok().flatten().and_then(|it| Vec::<Oid<'_>>::from_der(it.value).ok());
        let oids = listed.into_iter().flat_map(|(_, oids)| oids);
        Self(oids.map(|oid| oid.as_bytes().to_vec()).collect())
    }

    pub(super) fn allow(&self, profile: &Profile) -> bool {
        self.0.is_empty() || self.0.iter().any(|oid| oid == profile.purpose.oid || oid == Self::ANY)
    }
}
