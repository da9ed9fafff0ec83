//! What differs between the kinds of certificate that a kubelet has.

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
