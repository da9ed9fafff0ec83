//! Why a node has no good certificate, and the cure.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! reasons {
    ($($(#[doc = $doc:literal])+ $name:ident => $cure:literal,)+) => {
        /// Where a node stands. It is spelled the same in logs, `/readyz`, metrics, Events,
        /// `status` and `check`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[doc = $doc])+ $name,)+
        }

        impl Reason {
            /// Every reason.
            pub const ALL: &'static [Self] = &[$(Self::$name,)+];

            /// The reason's name, such as `WaitingForIP`.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)+
                }
            }

            /// One sentence that says what to do.
            pub fn cure(self) -> &'static str {
                match self {
                    $(Self::$name => $cure,)+
                }
            }

            #[cfg(test)]
            fn meaning(self) -> &'static str {
                match self {
                    $(Self::$name => concat!($($doc),+),)+
                }
            }
        }
    };
}

reasons! {
    /// The certificate is valid and covers the Node's addresses.
    Ready => "Nothing to do.",
    /// There is no Node by this name.
    NodeNotFound => "Wait for the kubelet to register its Node, or correct --node-name.",
    /// The Node has no IP address, so the request is withheld.
    WaitingForIP => "Check the cloud controller manager, or give the kubelet --node-ip.",
    /// The Node still has the cloud provider's `uninitialized` taint.
    WaitingForCloudProvider => "Check that the cloud controller manager is running.",
    /// The request is filed, and nobody has approved it.
    AwaitingApproval => "Approve the request, or run `kubelet-certs approve` in the cluster.",
    /// The request is approved, and nobody has signed it.
    AwaitingSignature => "Check that kube-controller-manager has its --cluster-signing-* files.",
    /// An approver denied the request.
    Denied => "Correct what the approver objects to; a new request follows by itself.",
    /// The signer marked the request as failed.
    SigningFailed => "Correct what the signer objects to; a new request follows by itself.",
    /// The signer's answer, or the certificate that is served, is of no use.
    BadCertificate => "Check the signer's settings and both clocks.",
    /// The API server does not answer, or there are no credentials yet.
    ApiUnreachable => "Check the kubeconfig, and the network path to the API server.",
    /// The API server refuses the credentials.
    Forbidden => "Use this node's own kubeconfig, or grant the missing right.",
    /// The certificate folder cannot be written.
    StoreFailed => "Free some space, or make the certificate folder writable.",
    /// There is no certificate from the signer.
    NoCertificate => "Restart a kubelet that has serverTLSBootstrap, so that it submits a request, \
        or start `kubelet-certs run` on the node.",
    /// The certificate is outside its validity period.
    Expired => "See why the certificate was not renewed, and that the node's clock is right.",
    /// The certificate does not chain to the trusted CA.
    UntrustedIssuer => "Have the node request a certificate from that CA, or name the right CA.",
    /// The certificate lacks an address that clients dial.
    NameNotCovered => "Have the node request a certificate for its current addresses.",
    /// A good certificate was issued, and the kubelet serves another.
    StaleCertificate => "Restart the kubelet, and check its tlsCertFile setting.",
    /// The Node has no address of a type that the API server dials.
    NoMatchingAddress => "Add one of the Node's address types to --kubelet-preferred-address-types.",
    /// The kubelet could not be dialled.
    Unreachable => "Check the firewall, that a Hostname address resolves, and that the kubelet is \
        running and not bound to another address.",
    /// The certificate cannot be judged as the API server would judge it.
    Undetermined => "Use the build that the message names, or a plainer certificate and CA. An API \
        server that already verifies can settle it, with --via-apiserver.",
    /// Another node answers at this node's address.
    WrongNode => "Give each Node an address of its own, or delete the Node that is gone.",
    /// The kubelet's certificate is good enough, but the kubelet turns the API server away.
    ApiServerRefused => "Renew the API server's client certificate for kubelets, or correct the \
        kubelet's client CA.",
    /// The kubelet answers, but no longer reports to the API server.
    NotReporting => "Replace the kubelet's client certificate with `kubelet-certs bootstrap`, or \
        mend its way to the API server.",
    /// The certificate is near its end, and nothing is on time to renew it.
    Expiring => "Renew it before it ends.",
}

impl Reason {
    /// Whether something went wrong, as opposed to being waited for.
    pub(crate) fn is_failure(self) -> bool {
        Self::FAILURES.contains(&self)
    }

    pub(crate) const FAILURES: [Self; 6] = [
        Self::Denied,
        Self::SigningFailed,
        Self::BadCertificate,
        Self::ApiUnreachable,
        Self::Forbidden,
        Self::StoreFailed,
    ];
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_have_every_reason() {
        for reason in Reason::ALL {
            let text = format!("## {reason}\n\n{} {}", reason.meaning().trim(), reason.cure());
            crate::generated::assert_part("docs/troubleshooting.md", reason.as_str(), &text);
        }
    }
}
