//! Where the real scheduler puts the chart's replicas.

use super::*;

const KUBEADM: &str = "node-role.kubernetes.io/control-plane";
const RKE1: &str = "node-role.kubernetes.io/controlplane";
const NOT_TOLERATED: &str = "--set approver.tolerations[0].key=node.kubernetes.io/not-ready";

#[test]
fn the_replicas_keep_off_the_workers_where_there_are_control_plane_nodes() {
    let plane = Plane::start();
    let alone = "--kubeconfig admin.conf --leader-elect=false --secure-port=0";
    let _scheduler = spawn(plane.dir(), &format!("kube-scheduler {alone}"));
    let controllers = "--controllers=deployment,replicaset";
    let _manager = spawn(plane.dir(), &format!("kube-controller-manager {alone} {controllers}"));

    // Each cluster has one worker, which is far larger than its other nodes.
    let cases: [(&str, &[&str], &str, &[&str]); 15] = [
        ("install", &[KUBEADM], "", &["cp-0", "cp-0"]),
        ("template", &[KUBEADM], "", &["cp-0", "cp-0"]),
        ("install", &[KUBEADM, KUBEADM], "", &["cp-0", "cp-1"]),
        ("template", &[KUBEADM, KUBEADM], "", &["cp-0", "cp-1"]),
        ("install", &[RKE1], "", &["cp-0", "cp-0"]),
        ("template", &[RKE1], "", &["cp-0", "cp-0"]),
        ("install", &[KUBEADM], NOT_TOLERATED, &["worker", "worker"]),
        ("install", &[], "", &["worker", "worker"]),
        ("template", &[], "", &["worker", "worker"]),
        ("install", &[KUBEADM], "--set approver.hostNetwork=true", &["cp-0"]),
        (
            "install",
            &[KUBEADM],
            "--set-string approver.nodeSelector.pool=true",
            &["worker", "worker"],
        ),
        ("install", &[KUBEADM], "--set monitor.replicas=1", &["worker"]),
        ("install", &[KUBEADM], "--set monitor.nodeCondition=true", &["cp-0"]),
        ("install", &[KUBEADM], "--set monitor.removeTaint=example.com/a", &["cp-0"]),
        ("install", &[], "--set monitor.removeTaint=example.com/a", &["worker"]),
    ];
    for (index, (helm, control_plane, values, expected)) in cases.into_iter().enumerate() {
        let case = format!("case{index}");
        let (component, other) = if values.contains("monitor.") {
            ("monitor", "approver")
        } else {
            ("approver", "monitor")
        };
        let mut nodes = vec![add_node(&plane, &format!("{case}-worker"), "pool")];
        for (number, label) in control_plane.iter().enumerate() {
            nodes.push(add_node(&plane, &format!("{case}-cp-{number}"), label));
        }
        await_scheduler(&plane, nodes.last().unwrap());

        let chart = format!("{case} {DEPLOY}/helm/kubelet-certs -n kube-system {values}");
        let chart = format!("{chart} --set {component}.enabled=true,{other}.enabled=false");
        if helm == "install" {
            spawn(plane.dir(), &format!("helm install {chart} --kubeconfig admin.conf")).succeed();
        } else {
            let command = format!("helm template {chart} --kube-version 1.30.0");
            let manifest = spawn(plane.dir(), &command).succeed();
            std::fs::write(plane.dir().join("manifest.yaml"), manifest).unwrap();
            plane.kubectl("apply -f manifest.yaml");
        }
        let deployment =
            format!("/apis/apps/v1/namespaces/kube-system/deployments/{case}-{component}");
        assert_eq!(plane.get(&deployment)["spec"]["replicas"], expected.len(), "{case}");

        let pods = format!("/api/v1/pods?labelSelector=app.kubernetes.io/instance={case}");
        let mut placed = eventually("the replicas to be scheduled", || {
            let node_of = |pod: &Value| Some(pod["spec"]["nodeName"].as_str()?.to_owned());
            let placed = plane.list(&pods).iter().map(node_of).collect::<Option<Vec<_>>>()?;
            (placed.len() == expected.len()).then_some(placed)
        });
        placed.sort();
        let expected = expected.iter().map(|node| format!("{case}-{node}")).collect::<Vec<_>>();
        assert_eq!(placed, expected, "helm {helm} {values} with {control_plane:?}");
        for node in nodes {
            plane.must("DELETE", &format!("/api/v1/nodes/{node}"), &Value::Null);
        }
    }
}

/// Any node but a worker has its label as a taint too.
fn add_node(plane: &Plane, name: &str, label: &str) -> String {
    let (taints, room) = if name.ends_with("worker") {
        (json!([]), json!({ "cpu": "64", "memory": "256Gi", "pods": "110" }))
    } else {
        let taint = json!({ "key": label, "effect": "NoSchedule" });
        (json!([taint]), json!({ "cpu": "25m", "memory": "80Mi", "pods": "110" }))
    };
    let value = if label == KUBEADM { "" } else { "true" };
    let node = json!({
        "metadata": { "name": name, "labels": { "kubernetes.io/hostname": name, label: value } },
        "spec": { "taints": taints },
        "status": { "capacity": room, "allocatable": room },
    });
    plane.must("POST", "/api/v1/nodes", &node);
    name.to_owned()
}

/// Waits until the scheduler knows this Node, and so all that happened to Nodes before it came.
fn await_scheduler(plane: &Plane, node: &str) {
    let account = json!({ "metadata": { "name": node } });
    plane.must("POST", "/api/v1/namespaces/default/serviceaccounts", &account);
    let pod = json!({
        "metadata": { "name": node },
        "spec": {
            "serviceAccountName": node,
            "nodeSelector": { "kubernetes.io/hostname": node },
            "tolerations": [{ "operator": "Exists" }],
            "containers": [{ "name": "a", "image": "a" }],
        },
    });
    let pods = "/api/v1/namespaces/default/pods";
    plane.must("POST", pods, &pod);
    let is_bound = || plane.get(&format!("{pods}/{node}"))["spec"]["nodeName"] == node;
    eventually("the scheduler", || is_bound().then_some(()));
    plane.must("DELETE", &format!("{pods}/{node}?gracePeriodSeconds=0"), &Value::Null);
}
