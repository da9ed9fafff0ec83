use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::time::{Duration, SystemTime};

use base64::Engine;
use serde_json::json;

use super::{api_server_change, kubelet_change, outcome, running};
use crate::cli::host::samples::*;
use crate::cli::task::{Access, Capability, Change, Inspection, Outcome, Work};

/// Its name, what happens to the node, and a part of the outcome.
type Case = (&'static str, fn(&Machine, &mut Change), &'static str);

const POSSIBLE: &str = "Possible";
const DROP_IN: &str = "/etc/kubelet.d/10-a.conf";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

#[rustfmt::skip]
const CHANGED_SETTINGS: &[Case] = &[
    ("nothing", |_, _| {}, POSSIBLE),
    ("a comment", |it, _| it.append(CONFIG, "# a\n"), POSSIBLE),
    ("a default spelled out", |it, _| it.append(CONFIG, "maxPods: 110\nreadOnlyPort: 0"), POSSIBLE),
    ("a second document", |it, _| it.append(CONFIG, "---\nmaxPods: 1\n"), POSSIBLE),
    ("a key twice", |it, _| it.append(CONFIG, "maxPods: 1\nmaxPods: 110\n"), POSSIBLE),
    ("a relative path", |it, _| {
        it.replace(CONFIG, "staticPodPath: /etc/kubernetes/manifests", "");
        it.append(CONFIG, "resolvConf: resolv.conf");
    }, "resolvConf is \"/var/lib/kubelet/resolv.conf\""),
    ("a string for a number", |it, _| it.append(CONFIG, "maxPods: \"250\""), "maxPods is \"250\" and was 110"),
    ("the same number as a string", |it, _| it.append(CONFIG, "maxPods: '110'"), "maxPods is \"110\""),
    ("a switch turned off", |it, _| it.append(CONFIG, "failSwapOn: false"), "failSwapOn is false and was true"),
    ("a setting removed", |it, _| it.replace(CONFIG, "cgroupDriver: systemd", ""), "cgroupDriver is unset"),
    ("a gate removed", |it, _| it.replace(CONFIG, "A: true", ""), "featureGates.A is unset"),
    ("a unit that Go lacks", |it, _| it.replace(CONFIG, "90s", "90sec"), "runtimeRequestTimeout is"),
    ("a secret", |it, _| it.append(CONFIG, "staticPodURLHeader: {a: [b]}"), POSSIBLE),
    ("cut short", |it, _| it.append(CONFIG, "a: ["), "config.yaml: it is not valid YAML"),
    ("gone", |it, _| it.remove(CONFIG), "config.yaml is missing"),
    ("a setting that a flag overrides", |it, _| {
        it.start_kubelet("--max-pods 110");
        it.append(CONFIG, "maxPods: 250");
    }, POSSIBLE),
    ("the wrong type under a flag", |it, _| {
        it.start_kubelet("--max-pods=110");
        it.append(CONFIG, "maxPods: '250'");
    }, "maxPods is"),
    ("a new drop-in", |it, _| {
        start_with_drop_in(it, "");
        it.write("/etc/kubelet.d/more/a.conf", &format!("{HEAD}maxPods: 9"));
    }, "maxPods is 9"),
    ("a drop-in removed", |it, change| {
        start_with_drop_in(it, "maxPods: 9");
        running(change).as_mut().unwrap()["maxPods"] = json!(9);
        it.remove(DROP_IN);
    }, "maxPods is unset and was 9"),
    ("a file that is no drop-in", |it, _| {
        start_with_drop_in(it, "");
        it.write("/etc/kubelet.d/a.conf.bak", "[");
    }, POSSIBLE),
    ("no configz", |_, change| *running(change) = None, POSSIBLE),
    ("no configz, and a newer file", |it, change| {
        *running(change) = None;
        it.append(CONFIG, "\n");
    }, "could not be asked"),
    ("no configz, and our own edit", |it, change| {
        *running(change) = None;
        it.write("/var/lib/kubelet/.kubelet-certs-previous.json", "null");
        it.append(CONFIG, "serverTLSBootstrap: true");
    }, POSSIBLE),
    ("no restart is due", |it, change| {
        running(change).as_mut().unwrap()["serverTLSBootstrap"] = json!(true);
        it.append(CONFIG, "serverTLSBootstrap: true\nmaxPods: 9");
    }, POSSIBLE),
];

#[rustfmt::skip]
const OVERRIDES: &[Case] = &[
    ("a drop-in", |it, _| start_with_drop_in(it, "serverTLSBootstrap: false"), "the drop-in /etc/kubelet.d/10-a.conf sets"),
    ("a drop-in that unsets it", |it, _| start_with_drop_in(it, "serverTLSBootstrap:"), "10-a.conf sets"),
    ("one that agrees, and was never loaded", |it, _| start_with_drop_in(it, "serverTLSBootstrap: true"), "never loaded"),
    ("a later drop-in agrees", |it, change| {
        running(change).as_mut().unwrap()["serverTLSBootstrap"] = json!(true);
        it.write("/etc/kubelet.d/9-b.conf", &format!("{HEAD}serverTLSBootstrap: true"));
        start_with_drop_in(it, "serverTLSBootstrap: false");
    }, POSSIBLE),
    ("a flag", |it, _| it.start_kubelet("--rotate_server_certificates=false"), "flag --rotate-server-certificates sets"),
    ("a bare flag agrees", |it, change| {
        running(change).as_mut().unwrap()["serverTLSBootstrap"] = json!(true);
        it.start_kubelet("--rotate-server-certificates -v 2");
    }, POSSIBLE),
    ("its gate", |it, _| it.start_kubelet("--feature-gates=A=true,RotateKubeletServerCertificate=false"), "remove that gate"),
    ("its own certificate", |it, _| it.start_kubelet("--tls-cert-file /a.crt"), "OwnCertificate /a.crt"),
    ("its own, in a drop-in", |it, _| start_with_drop_in(it, "tlsCertFile: /a.crt"), "OwnCertificate /a.crt"),
];

#[rustfmt::skip]
const SURROUNDINGS: &[Case] = &[
    ("a comment among the flags", |it, _| it.append(FLAGS_FILE, "# a=b\n"), POSSIBLE),
    ("another flag", |it, _| it.replace(FLAGS_FILE, "2.1", "2.2"), "gain \"--node-ip=192.0.2.2\" and lose \"--node-ip=192.0.2.1\""),
    ("the flags are gone", |it, _| it.remove(FLAGS_FILE), "kubeadm-flags.env has changed"),
    ("a new file of flags", |it, _| it.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--a"), "gain \"--a\""),
    ("a neighbour of that file", |it, _| it.write("/etc/default/ssh", ""), POSSIBLE),
    ("the environment", |it, _| it.append(FLAGS_FILE, "HTTPS_PROXY=a"), "may change its environment"),
    ("the unit", |it, _| it.append(UNIT, "ExecStartPre=/bin/false"), "10-kubeadm.conf has changed"),
    ("the unit's mode", |it, _| fs::set_permissions(it.path(UNIT), fs::Permissions::from_mode(0o600)).unwrap(), POSSIBLE),
    ("the unit's drop-ins are gone", |it, _| {
        it.write("/usr/lib/systemd/system/kubelet.service", "ExecStart=/usr/bin/kubelet");
        it.start_kubelet("");
        fs::remove_dir_all(it.path(UNIT).parent().unwrap()).unwrap();
    }, "no longer gives it --config"),
    ("a protected kernel setting", |it, _| {
        it.set_proc("sys/kernel/panic", "0\n");
        it.start_kubelet("--protect-kernel-defaults");
    }, "sysctl kernel.panic=10"),
    ("the program", |it, _| it.write("/usr/bin/kubelet", "newer"), "another version"),
    ("swap", |it, _| it.append("/proc/swaps", "/a file 1 0 -2\n"), "swapoff"),
    ("swap that is allowed", |it, _| {
        it.append("/proc/swaps", "/a file 1 0 -2\n");
        it.start_kubelet("--fail-swap-on=false");
    }, POSSIBLE),
    ("no CA", |it, _| it.remove(CA), "would not start again: /etc/kubernetes/pki/ca.crt is missing"),
    ("no kubeconfig", |it, _| it.remove(KUBECONFIG), "kubelet.conf is missing"),
    ("no client certificate", |it, _| it.remove(CLIENT_PAIR), "kubelet-client-1.pem is missing"),
    ("an expired one", |it, _| it.write(CLIENT_PAIR, &expired()), "its client certificate expired"),
    ("an expired one, embedded", |it, _| {
        let data = base64::engine::general_purpose::STANDARD.encode(expired());
        it.append(KUBECONFIG, &format!("    client-certificate-data: {data}"));
    }, "kubelet.conf: its client certificate expired"),
    ("a read-only disk", |it, _| it.set_proc("1/mounts", "a / b rw 0 0\na /var b ro,x 0 0"), "read-only disk"),
    ("a writable disk on it", |it, _| it.set_proc("1/mounts", "a / b ro 0 0\na /var b rw 0 0"), POSSIBLE),
    ("a file elsewhere", |it, _| it.start_kubelet("--config /opt/k/config"), "NeedsFolders([\"/opt/k\"])"),
    ("a relative one", |it, _| it.start_kubelet("--config config"), "no absolute path"),
    ("a link out of the root", |it, _| relink(it, CONFIG, "../../../../../opt/a"), "NeedsFolders([\"/opt\"])"),
    ("a link to itself", |it, _| relink(it, CONFIG, "config.yaml"), "loop"),
    ("not UTF-8", |it, _| fs::write(it.path(CONFIG), [it.read(CONFIG).as_bytes(), b"#\xff"].concat()).unwrap(), "not UTF-8"),
    ("an alias", |it, _| it.append(CONFIG, "serverTLSBootstrap: &a false\nb: *a"), "cannot be edited safely"),
    ("two kubelets", |it, _| it.set_stat(API_SERVER_PID, "(kubelet) S 1"), "exactly one kubelet"),
];

#[rustfmt::skip]
const API_SERVERS: &[Case] = &[
    ("nothing", |_, _| {}, POSSIBLE),
    ("a copy", |it, _| it.write(&format!("{MANIFEST}.bak"), &it.read(MANIFEST)), "kube-apiserver.yaml.bak defines the same pod"),
    ("a hidden copy, and other files", |it, _| {
        it.write("/etc/kubernetes/manifests/.a.yaml", &it.read(MANIFEST));
        it.write("/etc/kubernetes/manifests/old/a.yaml", &it.read(MANIFEST));
        it.write("/etc/kubernetes/manifests/b", &it.read(MANIFEST).replace("{name: kube-api", "{name: b"));
        it.write("/etc/kubernetes/manifests/c", "[");
    }, POSSIBLE),
    ("no CA", |it, _| it.remove(CA), "ca.crt is missing"),
    ("an empty CA", |it, _| it.write(CA, ""), "would not start again: /etc/kubernetes/pki/ca.crt"),
    ("a CA that is not mounted", |_, change| change.edits[0].value = json!("/etc/ca.crt"), "not mounted in its container"),
    ("a link out of the volume", |it, _| {
        it.write("/etc/ca.crt", &it.read(CA));
        relink(it, CA, "/etc/ca.crt");
    }, "/etc/ca.crt is not mounted in its container"),
    ("another file is gone", |it, _| it.remove("/etc/kubernetes/pki/sa.pub"), "sa.pub is missing"),
    ("manifests elsewhere", |it, _| it.start_kubelet("--pod-manifest-path=/srv/k/pods"), "NeedsFolders([\"/srv/k\"])"),
    ("only a tenant's process", |it, _| {
        it.remove(&format!("/proc/{API_SERVER_PID}/net"));
        it.set_proc(&format!("{API_SERVER_PID}/net/dev"), "");
    }, "has no process"),
    ("only another user's", |it, _| it.set_proc(&format!("{API_SERVER_PID}/status"), "Uid:\t7"), "has no process"),
];

#[tokio::test(start_paused = true)]
async fn a_kubelet_is_not_restarted_onto_settings_that_it_has_not_run_with() {
    inspect_each(CHANGED_SETTINGS, kubelet_change).await;
}

#[tokio::test(start_paused = true)]
async fn what_overrides_the_setting_is_named() {
    inspect_each(OVERRIDES, kubelet_change).await;
}

#[tokio::test(start_paused = true)]
async fn what_would_stop_a_kubelet_is_found() {
    // Another user's process is no second kubelet.
    let is_root = rustix::process::geteuid().is_root();
    inspect_each(&SURROUNDINGS[..SURROUNDINGS.len() - usize::from(!is_root)], kubelet_change).await;
}

#[tokio::test(start_paused = true)]
async fn what_would_stop_an_api_server_is_found() {
    inspect_each(API_SERVERS, api_server_change).await;
}

#[tokio::test(start_paused = true)]
async fn a_change_is_given_only_what_it_has_used_and_checks_that_again() {
    let machine = Machine::new();
    let (kubelet, api_server) =
        (access(&machine, kubelet_change()).await, access(&machine, api_server_change()).await);
    let unit = UNIT.trim_end_matches("/10-kubeadm.conf");
    assert_eq!(json!(kubelet.reads), json!([KUBECONFIG, CA, "/usr/bin/kubelet", unit]));
    assert_eq!(json!(kubelet.writes), json!(["/var/lib/kubelet"]));
    assert_eq!(json!(api_server.reads), json!([CA, "/etc/kubernetes/pki/sa.pub", CONFIG]));
    assert_eq!(json!(api_server.writes), json!(["/etc/kubernetes/manifests"]));
    assert!(kubelet.uses_systemd && !api_server.uses_systemd);

    machine.remove(CA);
    for (change, access) in [(kubelet_change(), kubelet), (api_server_change(), api_server)] {
        let outcome = describe(outcome(&machine, Work::Make(change), access).await);
        assert!(
            outcome.starts_with("Refused") && outcome.contains("ca.crt is missing"),
            "{outcome}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_capability_is_asked_for_only_where_an_owner_calls_for_it() {
    use Capability::{Chown, DacOverride, Fowner};
    if !rustix::process::geteuid().is_root() {
        return;
    }
    for (name, path, user, group, mode, expected) in [
        ("root's", CONFIG, 0, 0, 0o600, &[][..]),
        ("the group adm", CONFIG, 0, 4, 0o640, &[Chown]),
        ("a user's file", CONFIG, 7, 0, 0o644, &[Chown, Fowner]),
        ("a user's private file", CONFIG, 7, 7, 0o600, &[Chown, DacOverride, Fowner]),
        ("a user's folder", "/var/lib/kubelet", 7, 0, 0o755, &[DacOverride]),
        ("a private folder within it", "/var/lib/kubelet/pki", 7, 7, 0o700, &[DacOverride]),
        ("a private folder above a mount", "/etc/kubernetes", 7, 7, 0o700, &[]),
    ] {
        let machine = Machine::new();
        chown(machine.path(path), Some(user), Some(group)).unwrap();
        fs::set_permissions(machine.path(path), PermissionsExt::from_mode(mode)).unwrap();
        let found = access(&machine, kubelet_change()).await.capabilities;
        assert_eq!(Vec::from_iter(found), expected, "{name}");
    }
}

async fn inspect_each(cases: &[Case], change: fn() -> Change) {
    for (name, happen, expected) in cases {
        let (machine, mut change) = (Machine::new(), change());
        happen(&machine, &mut change);
        let found = describe(inspect(&machine, change).await);
        assert!(found.contains(expected), "{name}: {found}");
    }
}

async fn inspect(machine: &Machine, change: Change) -> Outcome {
    outcome(machine, Work::Inspect(vec![change]), Access::for_inspection()).await
}

async fn access(machine: &Machine, change: Change) -> Access {
    let outcome = inspect(machine, change).await;
    let Outcome::Inspected(inspections) = &outcome else { panic!("{outcome:?}") };
    let [Inspection::Possible(access)] = inspections.as_slice() else { panic!("{outcome:?}") };
    access.clone()
}

fn describe(outcome: Outcome) -> String {
    match &outcome {
        Outcome::Inspected(inspections) => match &inspections[0] {
            Inspection::Possible(_) | Inspection::Stands(..) => POSSIBLE.to_owned(),
            Inspection::Obstructed { reason } => reason.clone(),
            Inspection::OwnCertificate { file } => format!("OwnCertificate {file}"),
        },
        _ => format!("{outcome:?}"),
    }
}

fn start_with_drop_in(machine: &Machine, settings: &str) {
    machine.write(DROP_IN, &format!("{HEAD}{settings}"));
    machine.start_kubelet("--config-dir=/etc/kubelet.d");
}

fn relink(machine: &Machine, name: &str, target: &str) {
    machine.remove(name);
    machine.link(name, target);
}

fn expired() -> String {
    certificate(SystemTime::now() - Duration::from_hours(2))
}
