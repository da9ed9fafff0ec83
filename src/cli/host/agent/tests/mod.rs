mod changes;
mod inspections;

use std::time::Duration;

use serde_json::{Value, json};

use super::inspection::Site;
use super::{ApiServer, carry_out, termination_log};
use crate::cli::edit::Setting;
use crate::cli::host::root::Root;
use crate::cli::host::samples::{API_SERVER_PID, CA, Machine};
use crate::cli::task::{
    Access, Assignment, Change, Edit, Expectation, File, Inspection, LONGEST_OUTCOME, Outcome,
    Program, Task, Work,
};

/// Turns the kubelet's setting on. It runs with what the sample's files say.
fn kubelet_change() -> Change {
    let running = json!({
        "authentication": {
            "x509": {"clientCAFile": CA},
            "webhook": {"enabled": true, "cacheTTL": "2m0s"},
        },
        "cgroupDriver": "systemd",
        "failSwapOn": true,
        "featureGates": {"A": true},
        "logging": {"flushFrequency": "5s", "format": "text", "verbosity": 0},
        "maxPods": 110,
        "runtimeRequestTimeout": "1m30s",
        "settingOfALaterVersion": 7,
        "staticPodPath": "/etc/kubernetes/manifests",
        "syncFrequency": "1m0s",
        "tlsCertFile": "/var/lib/kubelet/pki/kubelet.crt",
    });
    let (host, authority) = ("127.0.0.1".to_owned(), "".into());
    let edit = Edit {
        file: File::KubeletConfiguration,
        setting: Setting::ServerTlsBootstrap,
        value: json!(true),
    };
    turning_on(Program::Kubelet { host, port: 0, authority, running: Some(running) }, edit)
}

fn api_server_change() -> Change {
    let file = File::StaticPod("kube-apiserver.yaml".to_owned());
    let program = Program::ApiServer { host: "127.0.0.1".to_owned(), port: 0, is_alone: true };
    turning_on(program, Edit { file, setting: Setting::ManifestFlag, value: json!(CA) })
}

fn turning_on(program: Program, edit: Edit) -> Change {
    Change { program, edits: vec![edit], expects: Expectation::Verified, is_first_edit: true }
}

fn running(change: &mut Change) -> &mut Option<Value> {
    let Program::Kubelet { running, .. } = &mut change.program else { panic!() };
    running
}

async fn outcome(machine: &Machine, work: Work, access: Access) -> Outcome {
    let assignment = Assignment::new(Task { node: "a".to_owned(), work }, access, Duration::ZERO);
    carry_out(&assignment, &machine.path("/"), &machine.procfs(), std::future::pending()).await
}

/// Reads the node with every folder mounted.
async fn on_site<T>(
    machine: &Machine,
    change: &Change,
    work: impl AsyncFnOnce(&Site<'_>) -> T,
) -> T {
    let (root, procfs) = (Root::new(&machine.path("/"), ["/".into()]), machine.procfs());
    let kubelets = procfs.kubelets();
    work(&Site::read(root, &procfs, &kubelets[0], change).unwrap()).await
}

// A paused clock would time a dial out before the kernel has answered it.
#[tokio::test]
async fn an_old_api_server_is_ended_only_if_it_is_alone_and_no_longer_listens() {
    let old = "kube-apiserver";
    let cases = [
        ("alone, and draining", old, true, false, true),
        ("one of several", old, false, false, false),
        ("still listening", old, true, true, false),
        ("the new one", "kube-apiserver --kubelet-certificate-authority=/a", true, false, false),
        ("at another address", "kube-apiserver --advertise-address=192.0.2.9", true, false, false),
        ("at another port", "kube-apiserver --secure-port=1", true, false, false),
    ];
    let check = async |(name, command_line, is_alone, listens, expected)| {
        let machine = Machine::new();
        machine.remove(&format!("/proc/{API_SERVER_PID}/stat"));
        let mut process = machine.spawn("kube-apiserver", command_line);
        // It keeps the port from other tests, also when it does not listen.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let port = socket.local_addr().unwrap().port();
        let _held = if listens { Ok(socket.listen(64).unwrap()) } else { Err(socket) };
        on_site(&machine, &api_server_change(), async |site| {
            let server = ApiServer::new(site, "127.0.0.1", port, is_alone).unwrap();
            let _ = server.await_old_end(true, Duration::from_millis(1)).await;
        })
        .await;
        assert_eq!(process.was_killed(), expected, "{name}");
    };
    futures_util::future::join_all(cases.map(check)).await;
}

#[test]
fn an_outcome_always_fits_in_a_termination_message() {
    let reason = || "\"é\u{1b}".repeat(5000);
    let obstructed = || Inspection::Obstructed { reason: reason() };
    for (name, outcome, start) in [
        ("a reason", Outcome::Undone { reason: reason() }, "Undone"),
        ("two reasons", Outcome::Inspected(vec![obstructed(), obstructed()]), "Inspected"),
        ("a file", Outcome::OwnCertificate { file: reason() }, "OwnCertificate"),
        ("a folder", Outcome::NeedsFolders(vec![reason().into()]), "Refused"),
        ("a former value", Outcome::Changed { previous: vec![json!(reason())] }, "Stuck"),
    ] {
        let message = termination_log::encode(outcome);
        assert!(message.len() <= LONGEST_OUTCOME, "{name}");
        let read = serde_json::from_str::<Outcome>(&message).unwrap();
        assert!(format!("{read:?}").starts_with(start), "{name}");
    }
}
