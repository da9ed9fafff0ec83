//! Runs that meet another run, or what one has left.

use serde_json::json;

use super::*;
use crate::common::process::Signal;
use crate::harness::kubeadm::{Kubelet, PODS, Reply, Run, Work};

/// Kills `enable` while this pod is at work.
fn kill_at(cluster: &Cluster, work: Work, node: &str) {
    let run = cluster.run_with(ENABLE, |visit| {
        if !visit.is(work, node) {
            return Reply::Works;
        }
        visit.process.signal(Signal::KILL);
        Reply::Waits
    });
    assert_eq!(run.code, None, "{}", run.output);
    assert!(cluster.find(LEASE).is_some());
}

/// The pod that was left ends only once the new run waits for it.
fn resume(cluster: &Cluster, words: &str) -> Run {
    cluster.run_with(words, |visit| {
        let is_awaited = visit.process.printed().contains("\nWait for an earlier run's pod");
        if is_awaited { Reply::Works } else { Reply::Waits }
    })
}

#[test]
fn a_second_run_is_refused_while_the_first_lives() {
    let cluster = Cluster::new(1);
    let first = cluster.run_with(ENABLE, |visit| {
        if visit.is(Work::ApiServer(true), "cp") {
            let holder = || cluster.get(LEASE)["spec"]["holderIdentity"].clone();
            let before = (holder(), journal(&cluster));
            let second = cluster.run_with(DISABLE, |_| Reply::Waits);
            second.ends(1, &["another rollout is running"]);
            assert_eq!((holder(), journal(&cluster)), before);
            assert!(cluster.find(BINDING).is_some());
        }
        Reply::Works
    });
    first.ends(0, &[]);
    assert_enabled(&cluster);
}

#[test]
fn a_killed_runs_lease_is_taken_over_and_no_change_is_made_twice() {
    let cluster = Cluster::new(2);
    kill_at(&cluster, Work::Kubelet(true), "w2");
    let run = resume(&cluster, ENABLE);
    assert_eq!(run.ends(0, &[]).changes(), ["+kubelet w2", "+kubelet cp", "+apiserver cp"]);
    assert_enabled(&cluster);
    assert_eq!(noted_kubelets(&cluster), ["cp", "w1", "w2"]);
}

#[test]
fn disable_undoes_the_edit_of_a_pod_whose_run_was_killed() {
    for (work, node) in [(Work::Kubelet(true), "w1"), (Work::ApiServer(true), "cp")] {
        let cluster = Cluster::new(1);
        let before = cluster.objects();
        kill_at(&cluster, work, node);
        // This only saves the wait for it to run out.
        cluster.remove(LEASE);
        resume(&cluster, DISABLE).ends(0, &[]);
        assert_eq!(cluster.kubelets.switched(), NONE, "{work:?}");
        assert_eq!(cluster.objects(), before, "{work:?}");
    }
}

#[test]
fn an_obstacle_that_an_earlier_run_found_is_looked_for_again() {
    let cluster = Cluster::new(1);
    kill_at(&cluster, Work::Inspect, "w1");
    cluster.remove(LEASE);
    let found = json!({"inspected": [{"obstructed": {"reason": "since mended"}}]});
    cluster.end_pod(&format!("{OWN_NAME}-w1"), &found.to_string());
    assert!(cluster.run(ENABLE).ends(0, &[]).visits.contains(&"inspect w1".to_owned()));
    assert_enabled(&cluster);
}

#[test]
fn ctrl_c_during_the_api_servers_step_takes_the_binding_back_and_says_how_to_go_on() {
    for (name, does_pod_end) in [("the pod ends", true), ("the pod goes on", false)] {
        let cluster = Cluster::new(0);
        let mut signal = Some(Signal::INT);
        let run = cluster.run_with(ENABLE, |visit| {
            if visit.work != Work::ApiServer(true) {
                return Reply::Works;
            }
            signal.take().into_iter().for_each(|signal| visit.process.signal(signal));
            let ends = does_pod_end && visit.process.printed().contains("Stopping once");
            if ends { Reply::Works } else { Reply::Waits }
        });
        run.ends(130, &["Run the same command again"]);
        assert_eq!((cluster.find(BINDING), cluster.find(LEASE)), (None, None), "{name}");
        assert_eq!(journal(&cluster)["apiServers"]["template"], json!(null), "{name}");

        let run = cluster.run_with(ENABLE, |_| match cluster.find(BINDING) {
            Some(_) => Reply::Works,
            None => Reply::Waits,
        });
        assert_eq!(run.ends(0, &[]).visits.len(), usize::from(!does_pod_end), "{name}");
        assert_enabled(&cluster);
    }
}

/// As 0.1.1 leaves a cluster when it is killed: `w1` is noted and switched, and has its pod.
fn leave_half_way(cluster: &Cluster) {
    let record = json!({
        "image": "a.example/b", "installedApprover": false, "approverFlags": [],
        "kubelets": {"nodes": {"w1": null}, "template": null},
        "apiServers": {"nodes": {}, "template": null},
    });
    write_journal(cluster, &record);
    let task = json!({
        "node": "w1", "value": true, "isFirstEdit": true, "folder": "/var/lib/kubelet",
        "target": {"kubelet": {"host": "192.0.2.101", "port": 10250, "authority": cluster.ca.pem}},
        "timeout": {"secs": 120, "nanos": 0},
    });
    let args = ["rollout-agent".to_owned(), task.to_string()];
    let name = format!("{OWN_NAME}-w1");
    let pod = json!({
        "metadata": {"name": name, "labels": own_labels("rollout")},
        "spec": {"nodeName": "w1", "containers": [{"name": "agent", "image": "a", "args": args}]},
    });
    cluster.must("POST", PODS, &pod);
    cluster.end_pod(&name, r#"{"changed":{"previous":false}}"#);
    cluster.kubelets.set("w1", Kubelet::Switched);
}

#[test]
fn what_the_first_release_left_half_way_is_finished() {
    let cluster = Cluster::new(1);
    leave_half_way(&cluster);
    assert_eq!(cluster.run(ENABLE).ends(0, &[]).changes(), ["+kubelet cp", "+apiserver cp"]);
    assert_enabled(&cluster);
    assert_eq!(journal(&cluster)["kubelets"]["nodes"], json!({"cp": null, "w1": false}));
}

#[test]
fn what_the_first_release_left_half_way_is_disabled() {
    let cluster = Cluster::new(1);
    let before = cluster.objects();
    leave_half_way(&cluster);
    let run = cluster.run_with(DISABLE, |visit| {
        // Only the pod that was left knows what the file had.
        let argument = text(&visit.pod["spec"]["containers"][0]["args"][1]);
        assert!(argument.contains(r#""value":false"#), "{argument}");
        Reply::Works
    });
    assert_eq!(run.ends(0, &[]).changes(), ["-kubelet w1"]);
    assert_eq!(cluster.objects(), before);
}

#[test]
fn a_later_releases_record_is_refused() {
    let cluster = Cluster::new(0);
    write_journal(&cluster, &json!({"version": 5, "kubelets": {"nodes": {"cp": null}}}));
    let before = cluster.objects();
    for words in [ENABLE, DISABLE] {
        assert_eq!(cluster.run(words).ends(1, &["a later release"]).visits, NONE);
        assert_eq!(cluster.objects(), before, "{words}");
    }
}
