//! What to do about each cause. One reason can have several causes, and each has its own cure.

use super::renewal;
use crate::certificate::Fault;
use crate::cli::view::{
    CaStage, Distribution, Fix, Holder, Issuer, NODE_NAME_FLAG, Record, Refusal, Renewer, Role,
};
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
    NameThePod,
    SeeTheCertificate,
    /// The client certificate is not valid yet.
    NodeClock,
    /// The kubelet answers, and its Node is down.
    CutOff,
    /// The kubelet turns the API server away.
    Refused(Refusal),
    /// The kubelet answers us, and not the API server.
    OpenThePath,
    /// The certificate is from a CA that the API server may not have loaded.
    ReloadAuthority,
    /// A certificate that nothing replaces by itself.
    Renew(Role),
    /// The same, for one that is of no use already, and without which the API cannot be used.
    Revive(Role),
    /// Either certificate of a kubelet that still reports.
    RenewKubelet,
    /// One that is lost or unfit, so that there is nothing to renew.
    MakeAnew(Role),
    /// The program holds a certificate whose file has been replaced.
    Restart(Holder),
    /// The kubelet lacks `rotateCertificates`.
    TurnRotationOn,
    /// The kubelet should have renewed its client certificate by now.
    ClientOverdue,
    /// A file of CAs on a node lacks the cluster's.
    PutBackAuthority,
    /// The cluster trusts more than one CA.
    FinishTheChange,
    /// `rotate-ca` has this stage to run next.
    RotateCa(CaStage),
    /// The API server checks the name in the subject.
    NodesOwnSubject,
    /// A node that runs no stock kubelet has asked under another identity than its own.
    Review,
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

    /// For a certificate that is still valid, and that nothing is on time to renew.
    pub(super) fn before_the_end(record: &Record) -> Self {
        match (record.role, record.renewer) {
            (Role::KubeletClient, Renewer::RotationOff) => Self::TurnRotationOn,
            (Role::KubeletClient, Renewer::Kubelet | Renewer::Unknown) => Self::ClientOverdue,
            (Role::KubeletClient, Renewer::Embedded) => Self::RenewKubelet,
            (Role::KubeletServing, Renewer::Kubelet | Renewer::Run) => Self::NotReplaced,
            (role, _) => Self::Renew(role),
        }
    }

    /// For a certificate that is of no use now.
    pub(super) fn after_the_end(role: Role) -> Self {
        use Role::{AdminConf, ApiServer, ApiServerEtcdClient, EtcdPeer, EtcdServer, Kubeconfig};
        let stops_the_api = matches!(role, ApiServer | ApiServerEtcdClient | EtcdPeer | EtcdServer);
        if stops_the_api || matches!(role, AdminConf | Kubeconfig) {
            Self::Revive(role)
        } else {
            Self::Renew(role)
        }
    }

    /// Whether the certificate would be good under another CA than the one that was assumed.
    pub(super) fn is_about_other_ca(self) -> bool {
        matches!(self, Self::OtherSigner | Self::OtherAuthority)
    }

    /// Whether it is carried out on the control plane, whatever the node runs.
    pub(super) fn is_the_control_planes(self) -> bool {
        matches!(
            self,
            Self::Refused(Refusal::Unauthorized | Refusal::Forbidden) | Self::ReloadAuthority
        )
    }

    /// Whether it has a step with a stock kubelet's settings or files.
    fn is_about_a_kubelets_setup(self) -> bool {
        use Reason::{BadCertificate, NoCertificate, StaleCertificate, WaitingForIP};
        matches!(
            self,
            Self::Usual(BadCertificate | NoCertificate | StaleCertificate | WaitingForIP)
                | Self::KubeletDefault
                | Self::LostSetting
                | Self::UnusedFile
                | Self::FixedFile
                | Self::OtherSigner
                | Self::OtherAuthority
                | Self::NotReplaced
                | Self::RunHasNone
                | Self::Cloned
                | Self::CutOff
                | Self::Refused(Refusal::AuthorizationError)
        )
    }

    /// Whether it has the subject that a node requests, and so may be renewed.
    pub(crate) fn is_requested(certificate: &Certificate) -> bool {
        certificate.common_name().is_some_and(|name| name.starts_with(node::USER_PREFIX))
    }

    /// The steps in one paragraph.
    pub(crate) fn text(self, distribution: Distribution) -> String {
        self.fix(distribution).to_string()
    }

    pub(crate) fn fix(self, distribution: Distribution) -> Fix {
        let (fix, setting) = (Fix::new(), distribution.kubelet_setting());
        match self {
            Self::Review => fix.say(
                "No approver can vouch for a request that is not the node's own, so a person has to \
                 review it. Approve it only if it is from this node's provider, and for this node's \
                 addresses.",
            ),
            _ if !distribution.runs_our_pods() && self.is_about_a_kubelets_setup() => setting,
            Self::FixedFile | Self::LostSetting if distribution.issuer() == Issuer::File => setting,
            Self::OtherAuthority if distribution.issuer() == Issuer::File => setting,
            Self::KubeletDefault | Self::NotReplaced if distribution.provides_certificates() => {
                setting
            }
            Self::Usual(Reason::AwaitingApproval) => fix
                .run("See what the approver's policy makes of it", "kubelet-certs approve --once --dry-run")
                .say("Approve the request, or run the approver in the cluster."),
            Self::Usual(reason) => fix.say(reason.cure()),
            Self::KubeletDefault if distribution.allows_enable() => fix.run(
                "The kubelet's self-signed default is never renewed and cannot be verified. Give it \
                 `serverTLSBootstrap: true` and an approver. This shows its plan first",
                "kubelet-certs enable",
            ),
            Self::KubeletDefault => fix
                .say("The kubelet's self-signed default is never renewed and cannot be verified.")
                .then(setting),
            Self::LostSetting => fix
                .say(
                    "The kubelet has lost serverTLSBootstrap, as it does when `kubeadm upgrade` or \
                     another tool writes its configuration anew. If it has that setting, remove \
                     tlsCertFile and tlsPrivateKeyFile.",
                )
                .then(setting),
            Self::FixedFile => fix
                .say(
                    "The kubelet serves a fixed file, which nothing renews and which wins over a \
                     requested certificate. Remove tlsCertFile and tlsPrivateKeyFile, or the flags \
                     --tls-cert-file and --tls-private-key-file.",
                )
                .then(setting),
            Self::OtherAuthority => fix
                .say(
                    "If that CA is meant for kubelets, give its file to this command and to the API \
                     server as --kubelet-certificate-authority, and stop here.",
                )
                .say("If not, remove the kubelet's tlsCertFile and tlsPrivateKeyFile.")
                .then(setting),
            Self::OtherSigner => fix
                .say(
                    "If the cluster signs kubelet certificates with a CA of their own, give its file \
                     to this command and to the API server as --kubelet-certificate-authority, and \
                     stop here.",
                )
                .say("If not, it is from a former CA or cluster.")
                .then(renewal::of_wrong_serving(distribution)),
            Self::UnusedFile => fix
                .say(
                    "Set the kubelet's tlsCertFile and tlsPrivateKeyFile to \
                     kubelet-server-current.pem in the folder of `kubelet-certs run`.",
                )
                .say("Restart the kubelet."),
            Self::NotReplaced => fix
                .say(
                    "Nothing has asked for a new certificate. If the node uses `kubelet-certs run`, \
                     see that it is running, read its log, and stop here.",
                )
                .say("If not, remove any tlsCertFile and tlsPrivateKeyFile.")
                .then(setting)
                .then(renewal::now(Role::KubeletServing, distribution)),
            Self::RunHasNone => fix.say(
                "`kubelet-certs run` has no certificate from the cluster yet. Read its log, and see \
                 that it has the node's kubeconfig and not --standalone.",
            ),
            Self::Cloned => renewal::of_wrong_serving(distribution),
            Self::BadAuthority => fix.say(
                "Issue that CA again without this fault. Until then, keep the kubelet's \
                 certificate: a new one from the same CA would fail too.",
            ),
            Self::NodesOwnSubject => fix.say(format!(
                "Give the kubelet a certificate for O=system:nodes and CN=system:node:NAME, as one \
                 that it requests itself is. If that cannot be done, take --{NODE_NAME_FLAG} off the \
                 API servers."
            )),
            Self::Clock => fix.say("Compare this machine's clock with the signer's."),
            Self::NodeDown => fix
                .say("Start the node again.")
                .on_node("If its client certificate has expired meanwhile, run this on it", BOOTSTRAP)
                .say("If it is gone for good, delete its Node."),
            Self::NeighbourDown => fix.say(
                "A Node that is down still has this address. Delete that Node if it is gone, or \
                 give the approver --stale-node-after.",
            ),
            Self::SharedAddress => fix.say(
                "Give each kubelet an address that only its own machine has, with --node-ip, and \
                 restart it. A NAT address or a virtual IP will not do.",
            ),
            Self::NameTheOrder => {
                fix.say("Give this command the API server's --kubelet-preferred-address-types.")
            }
            Self::NameTheAuthority => fix.say(
                "Give this command the API server's CA for kubelets with \
                 --kubelet-certificate-authority.",
            ),
            Self::NameThePod => {
                fix.say("Give --log-probe a running pod with one container, whose log the monitor may get.")
            }
            Self::SeeTheCertificate => fix
                .run(
                    "The API server does not show the certificate, so look at it from the node",
                    "kubelet-certs check --from-nodes",
                )
                .say("If you may not make pods, run check where the nodes can be reached, or as its Job."),
            Self::NodeClock => fix.say("Check this node's clock."),
            Self::CutOff => fix
                .on_node("On the node, see what is wrong with its certificates", STATUS)
                .on_node("If its client certificate is of no use, replace that", BOOTSTRAP)
                .say("If it is good, check the way from the node to the API server."),
            Self::Refused(refusal) => refused(refusal, distribution),
            Self::OpenThePath => fix.say(
                "Check the firewall between the control plane and the kubelet's port, any tunnel \
                 such as Konnectivity, and that the control plane resolves the node's name.",
            ),
            Self::ReloadAuthority => fix
                .say(
                    "See that the file that the API server has as --kubelet-certificate-authority \
                     holds the certificate's CA.",
                )
                .then(renewal::restart(Holder::ApiServer, distribution)),
            Self::Renew(role) => renewal::of(role, distribution),
            Self::Revive(role) => renewal::with_no_api_server(role, distribution),
            Self::RenewKubelet => renewal::of_kubelet(distribution),
            Self::MakeAnew(role) if role.is_authority() => Self::PutBackAuthority.fix(distribution),
            Self::MakeAnew(role) => renewal::anew(role, distribution),
            Self::Restart(holder) => renewal::restart(holder, distribution),
            Self::TurnRotationOn => fix
                .say("Set `rotateCertificates: true` in the kubelet's configuration, before it ends.")
                .restart_kubelet(),
            Self::ClientOverdue => fix
                .run(
                    "See whether the kubelet's request waits for approval or for the signer",
                    "kubectl get csr --field-selector \
                     spec.signerName=kubernetes.io/kube-apiserver-client-kubelet",
                )
                .say("If there is none, see that the kubelet runs, and read its log.")
                .then(renewal::now(Role::KubeletClient, distribution)),
            Self::PutBackAuthority => fix
                .say("Put the right CA back into that file, from another node or a backup.")
                .say("Restart the kubelet, and on a control-plane node the control plane too."),
            Self::RotateCa(stage) => fix
                .run("See what is left, and what would break", "kubelet-certs rotate-ca status")
                .run("Go on. This shows its plan first", format!("kubelet-certs rotate-ca {stage}")),
            Self::FinishTheChange => fix
                .run("See which certificates are still from the old CA", "kubelet-certs list --from-nodes")
                .say("Replace each of them, and only then drop the old CA."),
        }
    }
}

/// The kubelet names the user that it refuses, but a worker must not choose whom rights go to.
fn refused(refusal: Refusal, distribution: Distribution) -> Fix {
    const LIST: &str = "kubelet-certs list --from-nodes";
    match refusal {
        Refusal::Unauthorized => Fix::new()
            .run("See whether apiserver-kubelet-client.crt has expired or is from another CA", LIST)
            .then(renewal::of(Role::ApiServerKubeletClient, distribution))
            .say(
                "If that file is good, put the cluster's CA into the kubelet's \
                 authentication.x509.clientCAFile, and restart the kubelet.",
            ),
        Refusal::Forbidden => Fix::new()
            .run("Find the subject of apiserver-kubelet-client.crt", format!("{LIST} -o wide"))
            .say("Bind the ClusterRole system:kubelet-api-admin to its CN or its O."),
        Refusal::AuthorizationError => Cure::CutOff.fix(distribution),
    }
}

const BOOTSTRAP: &str = "sudo kubelet-certs bootstrap";
const STATUS: &str = "sudo kubelet-certs status";
