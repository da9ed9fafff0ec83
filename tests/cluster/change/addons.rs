//! The monitor, upgrades of what `enable` has installed, and the handover to Helm.

use serde_json::json;

use super::*;
use crate::deploy::DEPLOY;
use crate::harness::spawn;

const MONITOR: &str = "/apis/apps/v1/namespaces/kube-system/deployments/kubelet-certs-monitor";
const POLICY: &str = "--allow-cidr=192.0.2.0/24";

/// The image and the policy flags of the approver, and of the monitor.
fn installed(cluster: &Cluster) -> [(String, bool); 2] {
    [APPROVER, MONITOR].map(|path| {
        let container = &cluster.get(path)["spec"]["template"]["spec"]["containers"][0];
        (text(&container["image"]), container["args"].as_array().unwrap().contains(&json!(POLICY)))
    })
}

#[test]
fn a_newer_enable_upgrades_the_approver_and_the_monitor_and_keeps_the_policy() {
    let cluster = Cluster::new(0);
    let before = cluster.objects();
    cluster.run(&format!("{ENABLE} --monitor {POLICY}")).ends(0, &["Install the monitor"]);
    let current = cluster.objects();
    assert_eq!(installed(&cluster), [0; 2].map(|_| ("a.example/b".to_owned(), true)));

    // Its account may watch requests, as that of many an exporter may.
    let mut stranger = cluster.get(MONITOR);
    let annotations = json!({"meta.helm.sh/release-name": "a,("});
    stranger["metadata"] =
        json!({"name": "a", "labels": own_labels("monitor"), "annotations": annotations});
    stranger["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["monitor", "--theirs"]);
    let strangers = "/apis/apps/v1/namespaces/tenant/deployments";
    cluster.must("POST", strangers, &stranger);
    cluster.make_available(&format!("{strangers}/a"));
    cluster.kubectl("create clusterrolebinding a --clusterrole kubelet-certs-monitor --serviceaccount tenant:kubelet-certs-monitor");

    // As an earlier release has left them.
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/kubelet-certs-approver";
    cluster.must("PATCH", &format!("{role}?fieldManager=helm"), &json!({"rules": []}));
    for path in [APPROVER, MONITOR] {
        let unmarked = json!({"metadata": {"annotations": {"kubelet-certs/release": null}}});
        cluster.must("PATCH", path, &unmarked);
    }
    let run = cluster.run("enable --yes --image a.example/new");
    assert_eq!(run.ends(0, &["Upgrade the approver", "Upgrade the monitor"]).visits, NONE);
    assert_eq!(installed(&cluster), [0; 2].map(|_| ("a.example/new".to_owned(), true)));
    assert_eq!(cluster.objects()[role], current[role]);
    cluster.run("enable --yes --monitor").ends(0, &["nothing to change"]);

    cluster.run(DISABLE).ends(0, &["Remove the monitor"]);
    cluster.kubectl("-n tenant delete deployment/a clusterrolebinding/a");
    assert_eq!(cluster.objects(), before);
}

#[test]
fn helm_takes_over_only_with_the_policy_or_when_told_to_drop_it() {
    let cluster = Cluster::new(0);
    cluster.run(&format!("{ENABLE} --monitor {POLICY}")).ends(0, &[]);
    let helm = |words: &str| {
        let chart = format!("{DEPLOY}/helm/kubelet-certs --kubeconfig admin.conf");
        spawn(cluster.dir(), &format!("helm upgrade --install {words} {chart}")).finish()
    };
    let kept = "--set approver.policy.allowCidr={192.0.2.0/24}";
    for (name, words, is_refused) in [
        ("no values", "kubelet-certs -n kube-system", true),
        (
            "another flag",
            "kubelet-certs -n kube-system --set approver.policy.denyNonNodes=true",
            true,
        ),
        ("a second approver", "second -n tenant", true),
        ("no approver", "second -n tenant --set approver.enabled=false", false),
        ("on purpose", "kubelet-certs -n kube-system --set approver.replacePolicy=true", false),
    ] {
        let ended = helm(&format!("{words} --dry-run=server"));
        assert_eq!(ended.code, Some(is_refused.into()), "{name}: {}", ended.stderr);
        assert_eq!(ended.stderr.contains(POLICY), is_refused, "{name}: {}", ended.stderr);
    }

    let without = "kubelet-certs -n kube-system --set approver.enabled=false,monitor.enabled=false";
    assert_eq!(helm(without).code, Some(0));
    cluster.run(&format!("{DISABLE} --dry-run")).ends(0, &["Remove the approver"]);
    let later = helm("kubelet-certs -n kube-system --set approver.enabled=true");
    assert!(later.stderr.contains(POLICY), "an upgrade adopts it too: {later:#?}");

    let ended = helm(&format!("kubelet-certs -n kube-system {kept}"));
    assert!(ended.stdout.contains("Before you uninstall"), "{ended:#?}");
    let adopted = installed(&cluster);
    assert!(adopted.iter().all(|(image, has_policy)| image != "a.example/b" && *has_policy));
    cluster.run(&format!("{ENABLE} --monitor")).ends(0, &["nothing to change"]);
    cluster.run(DISABLE).ends(0, &["Leave the monitor to Helm"]);
    assert_eq!(installed(&cluster), adopted);
    assert_eq!(
        helm("kubelet-certs -n kube-system --reset-values").code,
        Some(0),
        "it is Helm's now"
    );
}

#[test]
fn enable_warns_where_a_tool_would_undo_all_of_it() {
    let cluster = Cluster::new(0);
    cluster.label("cp", "minikube.k8s.io/version", "v1.37.0");
    cluster.run(&format!("{ENABLE} --dry-run")).ends(0, &["Plan:", "`minikube start`"]);
}
