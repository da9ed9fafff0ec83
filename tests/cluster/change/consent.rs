//! A run does only what the user has agreed to.

use super::*;
use crate::harness::kubeadm::{Reply, Work};

const ASKING: &str = "enable --image a.example/b";

#[test]
fn without_a_yes_nothing_is_changed() {
    let cluster = Cluster::new(0);
    let before = cluster.objects();
    for answer in ["n", "", "yesterday"] {
        let run = cluster.attend(cluster.start(ASKING, answer), |_| Reply::Works);
        assert_eq!(run.ends(1, &["nothing was changed"]).visits, NONE, "{answer}");
        assert_eq!(cluster.objects(), before, "{answer}");
    }
}

#[test]
fn a_node_that_joins_during_the_run_is_announced_or_asked_about() {
    for (name, words, answers, questions, code) in [
        ("--yes", ENABLE, "", 0, 0),
        ("yes again", ASKING, "y\ny", 2, 0),
        ("no", ASKING, "y\nn", 2, 1),
    ] {
        let cluster = Cluster::new(0);
        let revised = "The cluster has changed, so the plan is now";
        let run = cluster.attend(cluster.start(words, answers), |visit| {
            if visit.is(Work::Kubelet(true), "cp") {
                cluster.join("late");
            } else if visit.node == "late" {
                assert!(visit.process.printed().contains(revised), "{name}");
            }
            Reply::Works
        });
        run.ends(code, &[revised, "in the kubelet on late"]);
        assert_eq!(run.output.matches("Go ahead?").count(), questions, "{name}");
        if code == 0 {
            assert_enabled(&cluster);
        } else {
            assert_eq!(run.visits, ["inspect cp", "+kubelet cp"], "{name}");
            assert_eq!(cluster.find(LEASE), None, "{name}");
        }
    }
}
