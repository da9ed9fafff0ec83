//! Runs `enable` and `disable` from where no kubelet can be reached, and looks at what they leave.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{
    CP, IMAGE, KUBELET_CONFIG, Node, binary, kubectl, outside, released, run, text, try_kubectl,
    until,
};

pub const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
pub const APPROVER: &str = "deployment/kubelet-certs-approver";

/// A command that is still running. It is killed when this is dropped.
pub struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

/// The words of an `enable` that does not ask. A released binary knows its image.
pub fn enable(flags: &str) -> String {
    match released("-image.tar") {
        Some(_) => format!("enable --yes {flags}"),
        None => format!("enable --yes --image {IMAGE} {flags}"),
    }
}

/// What the command printed, once it has exited with 0.
#[track_caller]
pub fn succeeds(words: &str) -> String {
    let output = run(&mut outside(&format!("{} {words}", binary())));
    eprintln!("{}", text(&output));
    assert!(output.status.success(), "{words}");
    assert!(!text(&output).contains(['\r', '\x1b']), "a pipe gets only plain lines");
    text(&output)
}

/// All that the command sends to a terminal.
pub fn on_a_terminal(words: &str) -> String {
    text(&run(&mut outside(&format!("script -qc '{} {words}' /dev/null", binary()))))
}

/// What the command printed, once it has exited with 1 and this complaint.
#[track_caller]
pub fn fails(words: &str, complaint: &str) -> String {
    let output = run(&mut outside(&format!("{} {words}", binary())));
    eprintln!("{}", text(&output));
    assert_eq!(output.status.code(), Some(1), "{words}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{complaint}");
    text(&output)
}

impl Running {
    pub fn start(words: &str) -> Self {
        Self::of(&format!("{} {words}", binary()))
    }

    /// The same for a whole command line.
    pub fn of(line: &str) -> Self {
        // Tests that are started in the background have SIGINT ignored.
        let mut command = outside(&format!("env --default-signal=INT {line}"));
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines }
    }

    /// Waits for a line that starts with `start`. The lines of the plan are indented.
    #[track_caller]
    pub fn says(&mut self, start: &str) {
        let mut lines = self.lines.by_ref().map(Result::unwrap).inspect(|line| eprintln!("{line}"));
        assert!(lines.any(|line| line.starts_with(start)), "it ended before {start:?}");
    }

    /// As Ctrl-C does.
    pub fn interrupt(&self) {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    pub fn exit_code(mut self) -> Option<i32> {
        self.lines.by_ref().for_each(|line| eprintln!("{}", line.unwrap()));
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Every file and ConfigMap that a rollout edits, byte for byte.
pub fn configuration(nodes: &[Node]) -> String {
    let script = format!("cat {KUBELET_CONFIG}; test ! -e {MANIFEST} || cat {MANIFEST}");
    let files = nodes.iter().map(|node| node.sh(&script)).collect::<String>();
    files + &kubectl("-n kube-system get cm kubelet-config kubeadm-config -o jsonpath={..data}")
}

/// The names of our objects in the cluster.
pub fn objects() -> String {
    let kinds = "pods,cm,leases,sa,deployments,roles,rolebindings,clusterroles,clusterrolebindings";
    kubectl(&format!("get {kinds} -A -l app.kubernetes.io/name=kubelet-certs -o name"))
}

/// Only the record and the approver may stay.
#[track_caller]
pub fn assert_nothing_is_left(nodes: &[Node]) {
    let objects = objects().replace("configmap/kubelet-certs-rollout", "");
    assert!(!objects.contains("rollout"), "{objects}");
    for node in nodes {
        let files =
            node.sh("find /etc/kubernetes /var/lib/kubelet -maxdepth 2 -name '.kubelet-c*'");
        assert_eq!(files, "", "{}", node.name);
    }
}

/// Every kubelet verifies, and the API server insists on that and reaches each of them.
#[track_caller]
pub fn assert_verified(nodes: &[Node]) {
    assert!(api_server_verifies(CP));
    for node in nodes {
        assert!(node.verifies(), "{}", node.name);
    }
    assert_usable(nodes);
    assert_nothing_is_left(nodes);
}

/// The API server is up, and reaches each kubelet.
#[track_caller]
pub fn assert_usable(nodes: &[Node]) {
    for node in nodes {
        let healthz = format!("get --raw /api/v1/nodes/{}/proxy/healthz", node.name);
        until(&format!("the API server reaches {}", node.name), || try_kubectl(&healthz).is_some());
    }
}

pub fn api_server_verifies(node: Node) -> bool {
    api_server_flag(node).expect("the API server has no process")
}

/// Whether the API server's process has the flag, if there is a process.
pub fn api_server_flag(node: Node) -> Option<bool> {
    Some(node.try_sh("pgrep -ax kube-apiserver")?.contains("--kubelet-certificate-authority=/"))
}

pub fn has_setting(node: Node) -> bool {
    node.sh(&format!("cat {KUBELET_CONFIG}")).contains("\nserverTLSBootstrap: true")
}

pub fn delete_approver() {
    kubectl(&format!("-n kube-system delete {APPROVER} --cascade=foreground"));
}
