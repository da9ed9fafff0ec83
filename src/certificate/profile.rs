//! What differs between the kinds of certificate that a kubelet has.

use rcgen::ExtendedKeyUsagePurpose;
use x509_parser::asn1_rs::Oid;
use x509_parser::oid_registry::OID_X509_EXT_EXTENDED_KEY_USAGE;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::metrics::MetricNames;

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
    /// Whether it names the Node's addresses, and so has to wait for a Node that has some.
    pub(crate) needs_node: bool,
    /// What the names of its files start with.
    pub(crate) file_prefix: &'static str,
    /// The file that its manager locks. With none it locks the folder, as the first release does.
    pub(crate) lock_file: Option<&'static str>,
    pub(crate) metrics: &'static MetricNames,
    /// What messages call it.
    pub(crate) noun: &'static str,
    /// The setting that has a stock kubelet renew it.
    pub(crate) kubelet_setting: &'static str,
    /// What to do when nobody approves, where the reason's own cure would not help.
    pub(crate) approval_cure: Option<&'static str>,
}

/// An extended key usage.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Purpose {
    /// As messages spell it.
    pub(crate) name: &'static str,
    /// The contents of its DER object identifier.
    pub(crate) oid: &'static [u8],
    pub(crate) for_rcgen: ExtendedKeyUsagePurpose,
}

impl Profile {
    /// The certificate that a kubelet serves.
    pub(crate) const SERVING: &'static Self = &Self {
        signer_name: "kubernetes.io/kubelet-serving",
        usages: &["digital signature", "server auth"],
        request_prefix: "kubelet-serving",
        purpose: Purpose {
            name: "server use",
            oid: &[43, 6, 1, 5, 5, 7, 3, 1],
            for_rcgen: ExtendedKeyUsagePurpose::ServerAuth,
        },
        needs_node: true,
        file_prefix: "kubelet-server",
        lock_file: None,
        metrics: MetricNames::SERVING,
        noun: "certificate",
        kubelet_setting: "serverTLSBootstrap",
        approval_cure: None,
    };

    /// The certificate that a kubelet shows to the API server.
    pub(crate) const CLIENT: &'static Self = &Self {
        signer_name: "kubernetes.io/kube-apiserver-client-kubelet",
        usages: &["digital signature", "client auth"],
        request_prefix: "kubelet-client",
        purpose: Purpose {
            name: "client use",
            oid: &[43, 6, 1, 5, 5, 7, 3, 2],
            for_rcgen: ExtendedKeyUsagePurpose::ClientAuth,
        },
        needs_node: false,
        file_prefix: "kubelet-client",
        lock_file: Some("kubelet-client.lock"),
        metrics: MetricNames::CLIENT,
        noun: "client certificate",
        kubelet_setting: "rotateCertificates",
        approval_cure: Some(
            "Approve the request. kube-controller-manager does so by itself if the requester has \
             the ClusterRole system:certificates.k8s.io:certificatesigningrequests:nodeclient, or \
             selfnodeclient for a renewal.",
        ),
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
