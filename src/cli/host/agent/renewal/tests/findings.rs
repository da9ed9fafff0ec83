//! What is found due on a node, and what stands in the way.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::host;
use crate::certificate::samples::{CA, issue};
use crate::certificate::{KeyAlgorithm, Pair};
use crate::cli::host::agent::renewal::kubeadm_files::KubeadmFiles;
use crate::cli::host::agent::renewal::kubelet_files::KubeletFiles;
use crate::cli::host::samples::{CLIENT_PAIR, CONFIG, Machine};
use crate::cli::task::Renewal;
use crate::cli::view::{KubeadmFile, Role};
use crate::signer::{Authority, reissue};
use crate::{Error, text};

const PKI: &str = "/etc/kubernetes/pki";
const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
const DAY: Duration = Duration::from_hours(24);

type Twist = fn(&Machine);

#[test]
fn kubeadms_certificates_are_renewed_only_where_their_ca_is_fit_to_sign() {
    use Role::{AdminConf, ApiServer, ApiServerEtcdClient, EtcdPeer, SchedulerConf};
    fn link_the_key(machine: &Machine) {
        machine.remove(&format!("{PKI}/apiserver.key"));
        machine.link(&format!("{PKI}/apiserver.key"), "ca.key");
    }
    let cases: &[(&str, Role, Twist, &str)] = &[
        ("a pair of files", EtcdPeer, |_| {}, "due: etcd-peer"),
        (
            "it takes its partner along",
            ApiServer,
            |_| {},
            "due: apiserver, apiserver-kubelet-client",
        ),
        ("a kubeconfig", SchedulerConf, |_| {}, "due: scheduler.conf"),
        (
            "it was taken away",
            AdminConf,
            |it| it.remove("/etc/kubernetes/admin.conf"),
            "due: nothing",
        ),
        (
            "an external etcd",
            ApiServerEtcdClient,
            |it| it.remove("/etc/kubernetes/manifests/etcd.yaml"),
            "due: nothing",
        ),
        (
            "an external CA",
            AdminConf,
            |it| it.remove(&format!("{PKI}/ca.key")),
            "the CA is external",
        ),
        (
            "which etcd does not need",
            EtcdPeer,
            |it| it.remove(&format!("{PKI}/ca.key")),
            "due: etcd-peer",
        ),
        (
            "a key of another CA",
            AdminConf,
            |it| write_pair(it, "ca.crt", &CA.0, &stranger()),
            "the key of no CA",
        ),
        ("a new CA", AdminConf, |it| write_ca(it, &stranger()), "has signed none of apiserver"),
        (
            "a CA that has ended",
            AdminConf,
            |it| write_ca(it, &ca_until(SystemTime::now() - DAY)),
            "An expired CA",
        ),
        (
            "one that ends soon",
            AdminConf,
            |it| write_ca(it, &ca_until(SystemTime::now() + DAY)),
            "would be due too",
        ),
        (
            "a damaged file",
            ApiServer,
            |it| it.write(&format!("{PKI}/apiserver.crt"), ""),
            "put it back",
        ),
        ("somebody's link", ApiServer, link_the_key, "apiserver.key: it is a link"),
    ];
    for (name, role, twist, expected) in cases {
        let machine = control_plane();
        twist(&machine);
        let wanted = Renewal { roles: [*role].into(), within: Some(60 * DAY) };
        let found = match KubeadmFiles::read(&host(&machine), &wanted) {
            Ok(files) => format!("due: {}.", text::list(files.due.iter().map(|it| it.kind.role))),
            Err(obstacle) => Error::from(obstacle).to_string(),
        };
        let is_list = expected.starts_with("due: ");
        assert!(
            if is_list { found == format!("{expected}.") } else { found.contains(expected) },
            "{name}: {found}"
        );
    }
}

#[test]
fn a_kubelet_gets_only_the_certificates_that_are_its_own() {
    const RUNS_FILE: &str = "tlsCertFile: /var/lib/kubelet/pki/kubelet-server-current.pem\n";
    let (both, serving) =
        (&[Role::KubeletClient, Role::KubeletServing][..], &[Role::KubeletServing][..]);
    let as_it_is: Twist = |_| {};
    let embed: Twist =
        |it| it.write(KUBELET_CONF, &kubeconfig(&issue(&[], SystemTime::UNIX_EPOCH, DAY)));
    let cases: &[(&str, &str, Twist, &[Role], &str)] = &[
        ("it requests its own", "serverTLSBootstrap: true\n", as_it_is, both, "client serving."),
        ("only the serving one", "serverTLSBootstrap: true\n", as_it_is, serving, "serving."),
        (
            "self-signed",
            "",
            as_it_is,
            both,
            "client. kubelet-serving is left alone: it is self-signed",
        ),
        (
            "that, and nothing else is asked for",
            "",
            as_it_is,
            serving,
            "kubelet-serving is left alone",
        ),
        (
            "somebody's file",
            "tlsCertFile: /a.crt\n",
            as_it_is,
            both,
            "client. kubelet-serving is left alone: it is the file /a.crt",
        ),
        (
            "`run` is not running",
            RUNS_FILE,
            as_it_is,
            both,
            "the kubelet serves the file of `kubelet-certs run`",
        ),
        ("an expired embedded one is mended", "", embed, both, "client kubeconfig."),
        (
            "or else stops a restart",
            "serverTLSBootstrap: true\n",
            embed,
            serving,
            "the kubelet would not start again",
        ),
        (
            "a token",
            "",
            |it| it.replace(KUBELET_CONF, "client-certificate", "token"),
            both,
            "/etc/kubernetes/kubelet.conf: it has no client",
        ),
    ];
    for (name, setting, twist, roles, expected) in cases {
        let machine = Machine::new();
        let link = "/var/lib/kubelet/pki/kubelet-client-current.pem";
        machine.write(CLIENT_PAIR, &issue(&[], SystemTime::now(), DAY).to_pem());
        machine.append(KUBELET_CONF, &format!("    client-key: {link}\n"));
        machine.append(CONFIG, &format!("rotateCertificates: true\n{setting}"));
        twist(&machine);
        machine.start_kubelet("");
        let (host, wanted) =
            (host(&machine), Renewal { roles: roles.iter().copied().collect(), within: None });
        let kubelet = host.procfs.kubelets().remove(0);

        let found = KubeletFiles::read(&host, Some("node-a"), &wanted).and_then(|files| {
            files.check_sidecar(&wanted).and(files.check_restart(&kubelet, None))?;
            let parts = [
                ("client", files.is_client_due),
                ("serving", files.serving.is_some()),
                ("kubeconfig", files.to_mend.is_some()),
            ];
            let parts = Vec::from_iter(parts.iter().filter(|it| it.1).map(|it| it.0));
            Ok(format!("{}. {}", parts.join(" "), files.notes.concat()))
        });
        let found = found.unwrap_or_else(|obstacle| Error::from(obstacle).to_string());
        assert!(found.starts_with(expected), "{name}: {found}");
    }
}

/// All of kubeadm's files. One CA stands for the three.
fn control_plane() -> Machine {
    let machine = Machine::new();
    machine.write("/etc/kubernetes/manifests/etcd.yaml", "kind: Pod");
    for kind in &KubeadmFile::ALL {
        match kind.role.is_authority() {
            true => write_pair(&machine, kind.path, &CA.0, &CA.0),
            false => write_leaf(&machine, kind),
        }
    }
    machine
}

fn write_leaf(machine: &Machine, kind: &KubeadmFile) {
    let pair = issue(&[], SystemTime::now(), DAY);
    match kind.is_kubeconfig() {
        true => machine.write(&format!("/etc/kubernetes/{}", kind.path), &kubeconfig(&pair)),
        false => write_pair(machine, kind.path, &pair, &pair),
    }
}

pub(in crate::cli::host::agent::renewal) fn write_pair(
    machine: &Machine,
    path: &str,
    certificate: &Pair,
    key: &Pair,
) {
    machine.write(&format!("{PKI}/{path}"), &certificate.certificate.to_pem());
    machine.write(&format!("{PKI}/{}", path.replace(".crt", ".key")), &key.key.to_pem());
}

fn write_ca(machine: &Machine, ca: &Pair) {
    write_pair(machine, "ca.crt", ca, ca);
}

pub(in crate::cli::host::agent::renewal) fn stranger() -> Pair {
    Authority::generate("stranger").unwrap().0
}

fn ca_until(end: SystemTime) -> Pair {
    let key = KeyAlgorithm::EcdsaP256.generate().unwrap();
    reissue(&CA.0.certificate, key, &CA.0, end - 9 * DAY, 9 * DAY).unwrap()
}

pub(in crate::cli::host::agent::renewal) fn kubeconfig(pair: &Pair) -> String {
    let [certificate, key] =
        [&pair.certificate.to_pem(), &*pair.key.to_pem()].map(|it| STANDARD.encode(it));
    format!(
        "{{current-context: a, contexts: [{{name: a, context: {{cluster: a, user: a}}}}], \
         clusters: [{{name: a, cluster: {{server: a}}}}], users: [{{name: a, user: \
         {{client-certificate-data: '{certificate}', client-key-data: '{key}'}}}}]}}"
    )
}
