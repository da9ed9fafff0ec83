//! What `rotate-ca` finds in the API, and what it refuses before it changes anything.

use serde_json::json;

use super::*;
use crate::common::pki::{Ca, request, subject};
use crate::harness::kubeadm::{Reply, Run, Visit};
use crate::harness::{base64, embedded};

const FLAGS: &str = "--image a.example/b --dry-run";

/// A node that trusts both CAs, and has certificates from the old one.
fn prepared(visit: &Visit) -> Reply {
    let (both, old) = (json!({"old": true, "new": true}), json!({"old": true, "new": false}));
    let standing = json!({
        "trusted": both, "known": both, "needed": old, "keys": both, "apiServer": both, "hasSpares": true,
    });
    let parts = if visit.node == "cp" { 2 } else { 1 };
    Reply::Says(
        json!({"inspected": vec![json!({"stands": [standing, {"Ok": {}}]}); parts]}).to_string(),
    )
}

/// Its own plane, since it gets objects that no other test would remove.
fn in_stage(stage: &str, new: &Ca) -> Cluster {
    let cluster = Cluster::on(Cluster::plane());
    cluster.join("w1");
    let both = format!("{}{}", cluster.ca.pem, new.pem);
    cluster.must(
        "PATCH",
        &format!("{CONFIG_MAPS}/kube-root-ca.crt"),
        &json!({"data": {"ca.crt": both}}),
    );
    let change = json!({
        "stage": stage, "isComplete": true, "since": 4_000_000_000_u32,
        "authorities": {"old": cluster.ca.pem, "new": new.pem},
        "prepared": ["a UID"], "preparedAt": 4_000_000_000_u32, "endorsement": "a",
        "hasSwitched": stage == "switch", "isDropping": false, "givenUp": [],
    });
    write_journal(&cluster, &json!({"version": 4, "caChange": change}));
    cluster
}

fn dry_run(cluster: &Cluster, words: &str) -> Run {
    let before = cluster.objects();
    let run = cluster.run_with(&format!("rotate-ca {words} {FLAGS}"), prepared);
    assert_eq!((cluster.objects(), run.changes()), (before, Vec::new()), "{words}");
    run
}

#[test]
fn it_lists_what_holds_the_old_ca_alone_and_what_the_new_one_has_issued() {
    let new = Ca::new("new");
    let cluster = in_stage("switch", &new);
    let (old, both) = (cluster.ca.pem.clone(), format!("{}{}", cluster.ca.pem, new.pem));
    for (name, bundle) in [("stale", &old), ("mended", &both)] {
        let webhook = json!({
            "name": "a.b.example", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": "https://127.0.0.1:1", "caBundle": base64(bundle)},
        });
        let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
        cluster.must("POST", path, &json!({"metadata": {"name": name}, "webhooks": [webhook]}));
    }
    for (name, ca) in [("old-leaf", &cluster.ca), ("new-leaf", &new)] {
        let data = json!({"tls.crt": base64(&ca.issue(subject("a", None)).pem()), "tls.key": ""});
        let secret = json!({"metadata": {"name": name}, "type": "kubernetes.io/tls", "data": data});
        cluster.must("POST", "/api/v1/namespaces/tenant/secrets", &secret);
        let spec = json!({
            "request": base64(&request("intruder", &[])), "usages": ["client auth"], "signerName": "a.example/b",
        });
        let filed = json!({"metadata": {"name": format!("{name}\u{1b}[2J")}, "spec": spec});
        let path = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
        let mut filed = cluster.must("POST", path, &filed);
        filed["status"]["certificate"] = base64(&ca.sign(&request("intruder", &[]), |_| {}));
        cluster.must("PUT", &format!("{path}/{name}%1B%5B2J/status"), &filed);
    }
    let metadata =
        json!({"name": "token", "annotations": {"kubernetes.io/service-account.name": "default"}});
    let token = json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"});
    cluster.must("POST", "/api/v1/namespaces/tenant/secrets", &token);
    let root =
        json!({"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": old, "tls.crt": "?"}});
    cluster.must("POST", "/api/v1/namespaces/tenant/configmaps", &root);
    for (name, owner, has_token) in
        [("a", "it's; rm", true), ("b", "it's; rm", true), ("c", "blind", false)]
    {
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "uid": "a", "controller": true});
        let file = if name == "b" { "/etc/kubernetes/admin.conf" } else { "/etc/hosts" };
        let spec = json!({
            "automountServiceAccountToken": has_token, "containers": [{"name": "a", "image": "a"}],
            "volumes": [{"name": "host", "hostPath": {"path": file}}],
        });
        cluster.running_pod(
            "tenant",
            &json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}),
        );
        let running = json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}});
        let status = json!({"containerStatuses": [{"name": "a", "image": "a", "imageID": "a", "state": running}]});
        cluster.must(
            "PATCH",
            &format!("/api/v1/namespaces/tenant/pods/{name}/status"),
            &json!({"status": status}),
        );
    }

    let run = dry_run(&cluster, "finish --write-kubeconfig next.conf");
    let (holders, issued) =
        run.ends(0, &[]).output.split_once("What the new CA has issued").unwrap();
    for (line, count) in [
        (
            r#"kubectl -n tenant rollout restart "statefulset/it's; rm" --kubeconfig operator.conf"#,
            1,
        ),
        ("kubectl -n tenant delete configmap/kube-root-ca.crt", 1),
        ("kubectl edit validatingwebhookconfiguration/stale", 1),
        ("kubectl -n tenant describe secret/token", 1),
        ("secret/old-leaf", 1),
        (r#"asked for in "old-leaf\u{1b}[2J""#, 1),
        ("kubectl -n tenant describe pod/b", 1),
        ("describe pod/", 1),
        ("blind", 0),
        ("mended", 0),
        ("new-leaf", 0),
    ] {
        assert_eq!(holders.matches(line).count(), count, "{line} in {holders}");
    }
    assert!(
        issued.contains("intruder") && issued.contains("new-leaf") && !issued.contains("old-leaf")
    );
    assert!(!run.output.contains('\u{1b}') && !cluster.dir().join("next.conf").exists());
}

#[test]
fn nothing_is_changed_or_written_over_that_would_be_lost() {
    let new = Ca::new("new");
    let cluster = in_stage("prepare", &new);
    let write = |name: &str, text: &str| std::fs::write(cluster.dir().join(name), text).unwrap();
    let own = std::fs::read_to_string(cluster.dir().join("operator.conf")).unwrap();
    let mut several = serde_json::from_str::<Value>(&own).unwrap();
    several["users"].as_array_mut().unwrap().push(json!({"name": "other", "user": {}}));
    write("several.conf", &several.to_string());
    cluster.write_kubeconfig(
        cluster.dir(),
        "other.conf",
        embedded(&cluster.ca.issue(subject("other", None))),
    );
    write("notes.txt", "notes");
    let other = Ca::new("other");
    write("other.pem", &(other.key_pem() + &other.pem));
    write("other.crt", &other.pem);
    write("new.crt", &new.pem);
    let mut tunnel = serde_json::from_str::<Value>(&own).unwrap();
    let server = tunnel["clusters"][0]["cluster"]["server"].take();
    tunnel["clusters"][0]["cluster"] =
        json!({"server": server, "certificate-authority-data": base64(&other.pem)});
    write("tunnel.conf", &tunnel.to_string());
    for (words, code, says) in [
        ("switch --diff", 0, "+ has certificates from the new CA"),
        ("switch", 0, "Write your next kubeconfig to /"),
        ("switch --write-kubeconfig several.conf", 1, "it has other contexts, clusters or users"),
        ("switch --write-kubeconfig other.conf", 1, "it is for another cluster or user"),
        ("switch --write-kubeconfig notes.txt", 1, "notes.txt is not written"),
        ("switch --write-kubeconfig none/a", 1, "its folder does not exist"),
        ("switch --write-kubeconfig tunnel.conf", 1, "it is for another cluster or user"),
        ("prepare --write-bundle other.pem", 1, "is no bundle of this cluster's CAs"),
        ("prepare --write-bundle other.crt", 1, "is no bundle of this cluster's CAs"),
        ("switch --write-bundle new.crt", 0, "Write your next kubeconfig to /"),
        ("switch --write-bundle a --write-kubeconfig ./a", 1, "your next kubeconfig goes there"),
        (
            "prepare --ca-cert other.pem --ca-key other.pem",
            1,
            "a change to another CA is under way",
        ),
        ("prepare --ca-cert new.crt --ca-key other.pem", 1, "the certificate is for another key"),
        ("prepare --ca-cert new.crt", 2, "--ca-key"),
        ("switch --give-up w9", 1, "there is no Node w9"),
        ("switch --give-up cp", 1, "a control-plane node that is up cannot be given up"),
        ("finish", 1, "the old CA still signs"),
    ] {
        dry_run(&cluster, words).ends(code, &[says]);
    }
    let unconfirmed = cluster.run_with("rotate-ca switch --image a.example/b", prepared);
    assert_eq!(unconfirmed.ends(1, &["nothing was changed"]).changes(), NONE);

    let report = cluster.run("check -o json").output;
    assert!(
        report.contains(r#""next": "switch""#) && report.contains("rotate-ca status"),
        "{report}"
    );
    let mark = json!({"metadata": {"annotations": {"cluster.x-k8s.io/machine": "a"}}});
    cluster.must("PATCH", "/api/v1/nodes/cp", &mark);
    dry_run(&cluster, "switch").ends(1, &["Cluster API manages this cluster"]);
}
