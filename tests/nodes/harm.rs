//! Nodes that a careless `enable` would leave worse off.

use crate::harness::{CP, Cluster, KUBELET_CONFIG, Node, W1, W2, kubectl, until};
use crate::rollout::{
    MANIFEST, Running, api_server_verifies, assert_nothing_is_left, assert_usable, assert_verified,
    configuration, enable, fails, has_setting, objects, succeeds,
};

const ONLY_W1: &str = "-l kubernetes.io/hostname=w1";
const DROP_INS: &str = "/etc/kubernetes/kubelet.conf.d";

#[test]
fn what_a_restart_would_break_is_found_before_it() {
    let cluster = Cluster::with_workers(&[W1, W2]);
    let all = [CP, W1, W2];
    W1.sh(&format!(
        "mkdir {DROP_INS}; echo KUBELET_EXTRA_ARGS=--config-dir={DROP_INS} >/etc/default/kubelet
         systemctl restart kubelet"
    ));
    assert_usable(&all);

    cluster.stage("a kubelet that would not come back as it is");
    obstacles();

    cluster.stage("pods that a kubelet would reject, and files that are not as kubeadm wrote them");
    endanger_pods();
    // The file has the setting, which its kubelet has never loaded.
    W1.sh(&format!("printf 'serverTLSBootstrap: true\\n---\\n' >>{KUBELET_CONFIG}"));
    CP.sh(&format!(
        "echo 'healthzPort: 10248' >>{KUBELET_CONFIG}
         useradd kube; chown -R kube /etc/kubernetes
         chgrp adm {KUBELET_CONFIG}; chmod 640 {KUBELET_CONFIG}"
    ));
    let owners = || CP.sh(&format!("stat -c '%U %G %a' {MANIFEST} {KUBELET_CONFIG}"));
    let (original_owners, kubelet) = (owners(), W2.kubelet_run());
    let output = fails(&enable(""), "would kill a running pod");
    for (pod, is_named) in PODS.map(|(name, _, is_rejected)| (name, is_rejected)) {
        assert_eq!(output.contains(&format!("default/{pod} on w2")), is_named, "{pod}");
        assert_eq!(phase(pod), "Running", "{pod}");
    }
    assert!(W1.verifies() && CP.verifies() && W2.kubelet_run() == kubelet);

    cluster.stage("the kubelet rejects exactly the pods that were named");
    succeeds(&enable("--allow-pod-loss --stop-after nodes"));
    for (pod, _, is_rejected) in PODS.into_iter().rev() {
        until(pod, || (phase(pod) == "Running") != is_rejected);
    }

    cluster.stage("Ctrl-C while the only API server is away");
    let mut running = Running::start(&enable(""));
    until("the API server is away", || CP.try_sh("kubectl get --raw /readyz").is_none());
    running.interrupt();
    running.says("Stopping once the pods at work have ended");
    assert_eq!(running.exit_code(), Some(130));
    assert!(!objects().contains("binding.rbac.authorization.k8s.io/kubelet-certs-rollout"));

    cluster.stage("the next run finishes, and every owner and mode is kept");
    succeeds(&enable(""));
    assert_verified(&all);
    assert_eq!(owners(), original_owners);
}

mod extended {
    use super::*;

    #[test]
    fn a_full_disk_and_a_copy_of_a_manifest_cost_nothing() {
        let cluster = Cluster::with_workers(&[W1]);
        let file = "/srv/small/config.yaml";
        W1.sh(&format!(
            "mkdir /srv/small; mount -t tmpfs -o size=2m none /srv/small; cp {KUBELET_CONFIG} {file}
             echo KUBELET_EXTRA_ARGS=--config={file} >/etc/default/kubelet
             sed -i s/^Restart=always/Restart=on-failure/ $(systemctl show -P FragmentPath kubelet)
             systemctl daemon-reload; systemctl restart kubelet"
        ));
        assert_usable(&[W1]);
        let text = || W1.sh(&format!("cat {file}"));
        let fill = || W1.sh("cat /dev/zero >/srv/small/filler || true");
        let (original, words) = (text(), enable(&format!("--no-approver --timeout 20s {ONLY_W1}")));

        cluster.stage("it is full from the start");
        fill();
        fails(&words, "the disk of /srv/small is full");
        W1.sh("rm /srv/small/filler");

        cluster.stage("it fills after the edit, and nothing approves the kubelet's request");
        let mut running = Running::start(&words);
        until("the file is edited", || text() != original);
        fill();
        running.says("  w1: the edit was undone");
        assert_eq!(running.exit_code(), Some(1));
        assert_eq!(text(), original);
        assert_eq!(W1.sh("ls -A /srv/small"), "config.yaml\nfiller\n");
        assert_usable(&[W1]);
        W1.sh("rm /srv/small/filler");

        cluster.stage("a copy of the API server's manifest, which its kubelet runs");
        let server = api_server_process();
        CP.sh(&format!("cp {MANIFEST} {MANIFEST}.bak"));
        until("the copy runs", || api_server_process().is_some_and(|it| Some(it) != server));
        assert_usable(&[CP, W1]);
        let server = api_server_process();
        fails(&enable(""), "kube-apiserver.yaml.bak defines the same pod");
        assert!(W1.verifies() && api_server_process() == server);
    }
}

/// None of them costs a restart, or leaves anything in the cluster.
fn obstacles() {
    let header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    let drop_in = format!("{DROP_INS}/10-own.conf");
    let key = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    let (kubelet, original) = (W1.kubelet_run(), configuration(&[W1]));
    for (fault, complaint, repair) in [
        (
            format!("echo 'maxPods: \"250\"' >>{KUBELET_CONFIG}"),
            "maxPods is \"250\" and was 110".to_owned(),
            format!("sed -i /^maxPods/d {KUBELET_CONFIG}"),
        ),
        (
            format!("echo '{header}\nserverTLSBootstrap: false' >{drop_in}"),
            format!("the drop-in {drop_in} sets serverTLSBootstrap to false"),
            format!("rm {drop_in}"),
        ),
        (
            "cp /etc/default/kubelet /root; sed -i 's/=--/=--no-such --/' /etc/default/kubelet"
                .into(),
            "would gain \"--no-such\"".to_owned(),
            "cp /root/kubelet /etc/default".to_owned(),
        ),
        (format!("mv {key} {key}.away"), key.to_owned(), format!("mv {key}.away {key}")),
    ] {
        W1.sh(&fault);
        fails(&enable(ONLY_W1), &complaint);
        W1.sh(&repair);
        assert_eq!(objects(), "", "{complaint}");
    }
    assert_eq!((W1.kubelet_run(), configuration(&[W1])), (kubelet, original));
    assert!(!has_setting(W1) && !api_server_verifies(CP));
    assert_nothing_is_left(&[W1]);
}

/// A name, a part of a spec, and whether a kubelet rejects it once its Node has changed.
const PODS: [(&str, &str, bool); 4] = [
    ("content", r#""nodeSelector": {"kubernetes.io/os": "linux"}"#, false),
    ("selecting", r#""nodeSelector": {"pool": "old"}"#, true),
    (
        "attracted",
        r#""affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution":
           {"nodeSelectorTerms": [{"matchExpressions":
           [{"key": "pool", "operator": "NotIn", "values": ["new"]}]}]}}}"#,
        true,
    ),
    (
        "equipped",
        r#""containers": [{"name": "a", "image": "registry.example/pause:3",
           "resources": {"limits": {"a.example/device": "1"}}}]"#,
        true,
    ),
];

fn endanger_pods() {
    let offer = |node: Node, pool: &str, devices: u8| {
        kubectl(&format!("label --overwrite node {} pool={pool}", node.name));
        let amounts = format!(r#"{{"a.example/device": "{devices}"}}"#);
        let status =
            format!(r#"{{"status": {{"capacity": {amounts}, "allocatable": {amounts}}}}}"#);
        kubectl(&format!("patch node {} --subresource status -p '{status}'", node.name));
    };
    offer(W2, "old", 1);
    for (name, spec, _) in PODS {
        let overrides = format!(r#"{{"spec": {{"nodeName": "w2", {spec}}}}}"#);
        kubectl(&format!("run {name} --image registry.example/pause:3 --overrides '{overrides}'"));
    }
    kubectl("wait pods --all --for=condition=Ready --timeout=2m");
    offer(W2, "new", 0);
}

fn phase(pod: &str) -> String {
    kubectl(&format!("get pod {pod} -o jsonpath={{.status.phase}}"))
}

fn api_server_process() -> Option<String> {
    CP.try_sh("pgrep -x kube-apiserver")
}
