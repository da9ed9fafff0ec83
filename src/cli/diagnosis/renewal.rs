//! How each certificate is replaced, and how a program is made to take it up.

use crate::cli::view::{Distribution, Fix, Holder, Issuer, Renewer, Role};

const CONTROL_PLANE: &str = "kubelet-certs renew --control-plane";
const LOCAL: &str = "sudo kubelet-certs renew --local";
const WITH_THE_OTHERS: &str =
    "Renew it, with all else that kubeadm manages. This shows its plan first";

pub(super) fn of(role: Role, distribution: Distribution) -> Fix {
    let fix = Fix::new();
    let is_ours = distribution.allows_renew();
    match (role, distribution.control_plane_renewal()) {
        (Role::KubeletClient, _) => kubelet_client(),
        (Role::KubeletServing, _) if distribution.issuer() == Issuer::File => {
            of_kubelet(distribution)
        }
        (Role::KubeletServing, _) if !distribution.runs_our_pods() => {
            distribution.kubelet_setting()
        }
        (Role::KubeletServing, _) => fix
            .say("Replace the file and restart the kubelet, or remove tlsCertFile and go on.")
            .then(distribution.kubelet_setting()),
        (Role::Kubeconfig, _) if is_ours => fix
            .run("If it is a copy of admin.conf, and that is due too, renew it", CONTROL_PLANE)
            .say("Get a new copy of your kubeconfig."),
        (Role::Kubeconfig, _) => fix.say("Get a new kubeconfig from whoever gave you this one."),
        _ if distribution.control_plane_renewer() == Renewer::Platform => fix.say(
            "The platform manages it, so follow its way of rotating the cluster's credentials.",
        ),
        (Role::Ca, _) if distribution.allows_enable() => fix.run(
            "Change it while it is still valid. This is the first of three stages",
            "kubelet-certs rotate-ca prepare",
        ),
        _ if role.is_authority() => fix
            .say("Replace that CA and all that it has signed, as the distribution's manual says."),
        (_, Some(its_own_way)) => its_own_way,
        (Role::ApiServerKubeletClient, _) if is_ours => fix
            .run(WITH_THE_OTHERS, CONTROL_PLANE)
            .say("Wait. The API server takes it up within five minutes, with no restart."),
        _ if is_ours => fix.run(WITH_THE_OTHERS, CONTROL_PLANE).then(unless_external(role)),
        _ => fix
            .run("Issue it anew with the tool that made it. On kubeadm, that is", CONTROL_PLANE)
            .then(Holder::of(role).map(|it| restart(it, distribution)).unwrap_or_default()),
    }
}

pub(super) fn with_no_api_server(role: Role, distribution: Distribution) -> Fix {
    let fix = Fix::new();
    match role {
        _ if !distribution.allows_renew() => of(role, distribution),
        Role::Kubeconfig | Role::AdminConf => fix
            .on_node(
                "If admin.conf is of no use, renew it on a control-plane node",
                format!("{LOCAL} --control-plane"),
            )
            .say("Get a new copy of your kubeconfig."),
        _ => fix
            .on_node("Run this on that node. It needs no API server", LOCAL)
            .then(unless_external(role)),
    }
}

fn unless_external(role: Role) -> Fix {
    let is_etcds = role == Role::ApiServerEtcdClient;
    if is_etcds {
        Fix::new().say("If etcd is external, get a new one from its CA instead.")
    } else {
        Fix::new()
    }
}

/// For a kubelet that still reports.
pub(super) fn of_kubelet(distribution: Distribution) -> Fix {
    if distribution.allows_renew() {
        return Fix::new().run("Give the kubelet new certificates", "kubelet-certs renew NODE");
    }
    distribution.kubelet_renewal().unwrap_or_else(kubelet_client)
}

/// What gets a kubelet one certificate without waiting for it to ask.
pub(super) fn now(role: Role, distribution: Distribution) -> Fix {
    let only = if role == Role::KubeletClient { "client" } else { "serving" };
    if !distribution.allows_renew() {
        return Fix::new();
    }
    Fix::new().run("This gets a new one now", format!("kubelet-certs renew NODE --only {only}"))
}

/// For one in the kubelet's folder that is in date, and so is not replaced by the kubelet.
pub(super) fn of_wrong_serving(distribution: Distribution) -> Fix {
    let fix = Fix::new().say("`kubelet-certs run` replaces it by itself, and a kubelet does not.");
    if distribution.allows_renew() {
        fix.then(now(Role::KubeletServing, distribution))
    } else {
        fix.say("So delete kubelet-server-current.pem, and restart the kubelet.")
    }
}

/// A renewal copies the old certificate's names and uses, so it will not do here.
pub(super) fn anew(role: Role, distribution: Distribution) -> Fix {
    if role == Role::KubeletClient {
        let words =
            "If it is the kubelet's kubeconfig that is lost or damaged, put that back first.";
        return Fix::new().say(words).then(kubelet_client());
    }
    let phase = match role.as_str().strip_suffix(".conf") {
        Some(user) => format!("kubeconfig {user}"),
        None => format!("certs {role}"),
    };
    let fix = Fix::new().on_node(
        "Put it back from a backup. If there is none, move the file and its key away, and run this \
         with the configuration that the node was made with",
        format!("sudo kubeadm init phase {phase} --config KUBEADM_CONFIG"),
    );
    fix.then(Holder::of(role).map(|it| restart(it, distribution)).unwrap_or_default())
}

fn kubelet_client() -> Fix {
    Fix::new()
        .on_node(
            "Run this on the node. It says if it needs a token",
            "sudo kubelet-certs bootstrap",
        )
        .restart_kubelet()
        .on_node(
            "If no token can be made, because this control-plane node is down, run this instead",
            LOCAL,
        )
}

pub(super) fn restart(holder: Holder, distribution: Distribution) -> Fix {
    let name = holder.name();
    let words = format!("Restart {name} on one control-plane node at a time");
    match holder {
        Holder::Kubelet => Fix::new().restart_kubelet(),
        // Only on the host's network, since a tenant's pod may run a program by that name.
        _ if distribution.uses_kubeadm() => Fix::new().on_node(
            format!("{words}. Its kubelet starts it again"),
            format!("sudo pkill --ns 1 --nslist net -x {}", holder.process_name()),
        ),
        _ => Fix::new().say(format!("{words}.")),
    }
}
