//! What to do about each cause. One reason can have several causes, and each has its own cure.

use crate::certificate::Fault;
use crate::cli::view::Distribution;
use crate::{Certificate, Reason, node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cure {
    /// The reason's own.
    Usual(Reason),
    /// The kubelet serves the certificate that it makes when it is given none.
    KubeletDefault,
    /// The same, on a kubelet that used to request its certificate.
    LostSetting,
    /// `run` has a certificate, and the kubelet was not told of its file.
    UnusedFile,
    /// The kubelet serves a file that somebody put there.
    FixedFile,
    /// A node's certificate, from another CA than the one that was assumed.
    OtherSigner,
    /// Somebody's own certificate, from another CA than the one that was assumed.
    OtherAuthority,
    /// The CA is the right one, and Go refuses it.
    BadAuthority,
    /// A node's certificate that should have been replaced by now.
    NotReplaced,
    /// `run` has no certificate from the cluster to give the kubelet.
    RunHasNone,
    /// The folder holds another node's certificate, as one in a cloned image does.
    Cloned,
    Clock,
    NodeDown,
    /// Its request waits because a Node that is down still has its address.
    NeighbourDown,
    SharedAddress,
    NameTheOrder,
    NameTheAuthority,
    SeeTheCertificate,
    /// The client certificate is not valid yet.
    NodeClock,
    /// The client certificate is of no use.
    Bootstrap,
}

impl Cure {
    /// What the certificate alone shows of the cause.
    pub(super) fn for_fault(
        fault: &Fault,
        certificate: &Certificate,
        now: std::time::SystemTime,
    ) -> Self {
        let is_requested = Self::is_requested(certificate);
        match fault {
            Fault::KubeletDefault => Self::KubeletDefault,
            Fault::WrongSubject { .. } => Self::Cloned,
            Fault::Placeholder | Fault::Standalone => Self::RunHasNone,
            Fault::Undetermined { .. } => Self::Usual(Reason::Undetermined),
            _ if certificate.subject() == certificate.issuer() => Self::FixedFile,
            Fault::UntrustedIssuer { cause, .. } if cause.is_about_a_ca => Self::BadAuthority,
            Fault::UntrustedIssuer { .. } if is_requested => Self::OtherSigner,
            Fault::UntrustedIssuer { .. } => Self::OtherAuthority,
            Fault::OutsideValidity { not_before, .. } if now < *not_before => Self::Clock,
            _ if !is_requested => Self::FixedFile,
            _ if fault.reason() == Reason::BadCertificate => Self::Usual(Reason::BadCertificate),
            _ => Self::NotReplaced,
        }
    }

    /// Whether the certificate would be good under another CA than the one that was assumed.
    pub(super) fn is_about_other_ca(self) -> bool {
        matches!(self, Self::OtherSigner | Self::OtherAuthority)
    }

    /// Whether it has the subject that a node requests, and so may be renewed.
    pub(crate) fn is_requested(certificate: &Certificate) -> bool {
        certificate.common_name().is_some_and(|name| name.starts_with(node::USER_PREFIX))
    }

    pub(crate) fn text(self, distribution: Distribution) -> String {
        let setting = distribution.kubelet_setting();
        let text = match self {
            Self::FixedFile if matches!(distribution, Distribution::K3s | Distribution::Rke2) => {
                setting
            }
            Self::KubeletDefault | Self::NotReplaced if distribution.provides_certificates() => {
                setting
            }
            Self::Usual(reason) => reason.cure(),
            Self::KubeletDefault => &format!(
                "The kubelet's self-signed default is never renewed and cannot be verified. \
                 {setting}"
            ),
            Self::LostSetting => &format!(
                "The kubelet has lost serverTLSBootstrap, as it does when `kubeadm upgrade` or \
                 another tool writes its configuration anew. {setting} If it has that setting, \
                 remove tlsCertFile and tlsPrivateKeyFile."
            ),
            Self::FixedFile => &format!(
                "The kubelet serves a fixed file, which nothing renews and which wins over a \
                 requested certificate. Remove tlsCertFile and tlsPrivateKeyFile, or the flags \
                 --tls-cert-file and --tls-private-key-file. {setting}"
            ),
            Self::OtherAuthority => &format!(
                "If that CA is meant for kubelets, give its file to this command and to the API \
                 server as --kubelet-certificate-authority. If not, remove the kubelet's \
                 tlsCertFile and tlsPrivateKeyFile. {setting}"
            ),
            Self::OtherSigner => {
                "If the cluster signs kubelet certificates with a CA of their \
                own, give its file to this command and to the API server as \
                --kubelet-certificate-authority. If the certificate is from a former CA or \
                cluster, `kubelet-certs run` replaces it by itself. A kubelet does not, so delete \
                kubelet-server-current.pem and restart it."
            }
            Self::UnusedFile => {
                "Set the kubelet's tlsCertFile and tlsPrivateKeyFile to \
                kubelet-server-current.pem in the folder of `kubelet-certs run`, and restart the \
                kubelet."
            }
            Self::NotReplaced => &format!(
                "Nothing has asked for a new certificate. If the node uses `kubelet-certs run`, \
                 see that it is running, and read its log. If not, remove any tlsCertFile and \
                 tlsPrivateKeyFile. {setting}"
            ),
            Self::RunHasNone => {
                "`kubelet-certs run` has no certificate from the cluster yet. \
                Read its log, and see that it has the node's kubeconfig and not --standalone."
            }
            Self::Cloned => {
                "`kubelet-certs run` replaces it by itself. A kubelet does not, so \
                delete kubelet-server-current.pem and restart the kubelet."
            }
            Self::BadAuthority => {
                "Issue that CA again without this fault. Until then, keep the \
                kubelet's certificate: a new one from the same CA would fail too."
            }
            Self::Clock => "Compare this machine's clock with the signer's.",
            Self::NodeDown => {
                "Start the node again. If its client certificate has expired \
                meanwhile, run `kubelet-certs bootstrap` on it. If it is gone for good, delete its \
                Node."
            }
            Self::NeighbourDown => {
                "A Node that is down still has this address. Delete that Node if \
                it is gone, or give the approver --stale-node-after."
            }
            Self::SharedAddress => {
                "Give each kubelet an address that only its own machine has, \
                with --node-ip, and restart it. A NAT address or a virtual IP will not do."
            }
            Self::NameTheOrder => {
                "Give this command the API server's \
                --kubelet-preferred-address-types."
            }
            Self::NameTheAuthority => {
                "Give this command the API server's CA for kubelets with \
                --kubelet-certificate-authority."
            }
            Self::SeeTheCertificate => {
                "The API server does not show the certificate, so the root \
                cause is not known. Run check where the nodes can be reached, or as its Job."
            }
            Self::NodeClock => "Check this node's clock.",
            Self::Bootstrap => {
                "Run `kubelet-certs bootstrap` on this node, which says if it needs a token."
            }
        };
        text.to_owned()
    }
}
