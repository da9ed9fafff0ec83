//! Which image the pods run, and how they pull it.

use serde_json::json;

use super::*;
use crate::harness::kubeadm::{Kubelet, Reply};

#[test]
fn a_pull_secret_has_to_exist_and_disable_remembers_it() {
    let cluster = Cluster::new(0);
    let enable = format!("{ENABLE} --image-pull-secret pull");
    let before = cluster.objects();
    assert_eq!(cluster.run(&enable).ends(1, &["no Secret kube-system/pull"]).visits, NONE);
    assert_eq!(cluster.objects(), before);

    let secrets = "/api/v1/namespaces/kube-system/secrets";
    cluster.must("POST", secrets, &json!({"metadata": {"name": "pull"}}));
    for words in [&enable, DISABLE] {
        let assert_pulls = |spec: &Value| {
            assert_eq!(spec["imagePullSecrets"], json!([{"name": "pull"}]), "{words}");
            assert_eq!(spec["containers"][0]["image"], "a.example/b", "{words}");
        };
        let run = cluster.run_with(words, |visit| {
            assert_pulls(&visit.pod["spec"]);
            if visit.to_string().contains("kubelet") {
                assert_pulls(&cluster.get(APPROVER)["spec"]["template"]["spec"]);
            }
            Reply::Works
        });
        assert_eq!(run.ends(0, &[]).changes().len(), 2, "{words}");
    }
}

#[test]
fn an_older_releases_image_is_not_run() {
    let cluster = Cluster::new(1);
    cluster.kubelets.set("w1", Kubelet::Switched);
    let record = json!({"image": "a.example/b:0.1.0", "kubelets": {"nodes": {"w1": null}}});
    write_journal(&cluster, &record);
    let before = cluster.objects();
    let image = format!("a.example/b:{}", env!("CARGO_PKG_VERSION"));
    for words in ["enable --yes", DISABLE] {
        assert_eq!(cluster.run(words).ends(1, &[&image, "--image"]).visits, NONE, "{words}");
        assert_eq!(cluster.objects(), before, "{words}");
    }
    let run = cluster.run_with(&format!("{DISABLE} --image {image}"), |visit| {
        assert_eq!(visit.pod["spec"]["containers"][0]["image"], image);
        Reply::Works
    });
    assert_eq!(run.ends(0, &[]).changes(), ["-kubelet w1"]);
}
