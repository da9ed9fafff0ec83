mod cluster;
mod simulation;

use std::time::{Duration, SystemTime};

use cluster::Cluster;

use crate::certificate::KeyAlgorithm;
use crate::cli::change::engine::{Action, Forecast};
use crate::cli::change::plans::check_order;
use crate::cli::task::Component::ApiServer;
use crate::cli::task::{Ca, Cas, Pem};
use crate::cli::view::CaStage::{self, Abort, Finish, Prepare, Switch};
use crate::{clock, signer};

fn after(stages: &[CaStage]) -> Cluster {
    let mut cluster = Cluster::new();
    stages.iter().for_each(|stage| assert_eq!(cluster.run(*stage, &[]), Ok(())));
    cluster
}

#[test]
fn each_stage_restarts_each_api_server_at_most_once_and_does_what_it_has_shown() {
    for (name, before, stage, verifies, restarts) in [
        ("prepare", &[][..], Prepare, true, 2),
        ("prepare, with no verification", &[], Prepare, false, 0),
        ("switch", &[Prepare], Switch, true, 0),
        ("finish", &[Prepare, Switch], Finish, true, 2),
        ("abort", &[Prepare], Abort, true, 2),
        ("abort after switch", &[Prepare, Switch], Abort, true, 2),
    ] {
        let mut cluster = after(before);
        cluster.verifies = verifies;
        let plan = cluster.begin(stage, &[]);
        cluster.look();
        let shown = Forecast::new(&plan, &cluster.view, &cluster.journal).unwrap();
        assert_eq!((shown.restarts(ApiServer).count(), &shown.stop), (restarts, &None), "{name}");
        cluster.taken.clear();
        assert_eq!(cluster.run(stage, &[]), Ok(()), "{name}");
        let shown = shown.steps.iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_eq!(cluster.taken, shown, "{name}");

        cluster.taken.clear();
        assert_eq!((cluster.run(stage, &[]), cluster.taken.len()), (Ok(()), 0), "{name}");
    }
}

#[test]
fn a_stage_stops_for_what_it_cannot_see_and_says_why() {
    /// Its name, the stages before, what then happens, the stage, the nodes given up, and the reason.
    type Case<'a> = (&'a str, &'a [CaStage], fn(&mut Cluster), CaStage, &'a [&'a str], &'a str);
    let cases: &[Case] = &[
        (
            "a worker is down",
            &[],
            |it| it.set_down("w1"),
            Prepare,
            &[],
            "`prepare` is not complete on w1: a node is down",
        ),
        ("it is given up", &[], |it| it.set_down("w1"), Prepare, &["w1"], ""),
        (
            "a control-plane node is down",
            &[],
            |it| it.set_down("cp2"),
            Prepare,
            &[],
            "a control-plane node is down (cp2)",
        ),
        (
            "one that is up",
            &[],
            |_| {},
            Prepare,
            &["cp2"],
            "a control-plane node that is up cannot be given up",
        ),
        (
            "its kubelet is silent, and its API server answers",
            &[],
            |it| (it.machine("cp2").is_down, it.view.ca.api_servers) = (true, vec!["cp2".into()]),
            Prepare,
            &["cp2"],
            "the API server on cp2 still answers",
        ),
        (
            "no control plane is left",
            &[],
            |it| ["cp1", "cp2"].into_iter().for_each(|name| it.set_down(name)),
            Prepare,
            &["cp1", "cp2"],
            "every control-plane node is given up",
        ),
        (
            "prepare has stopped short",
            &[],
            |it| {
                it.set_down("w1");
                it.run(Prepare, &[]).unwrap_err();
            },
            Switch,
            &["w1"],
            "`prepare` is not complete",
        ),
        (
            "the new CA is about to end",
            &[Prepare],
            |it| {
                let (key, now) = (KeyAlgorithm::EcdsaP256.generate().unwrap(), SystemTime::now());
                let brief = signer::new_ca("brief", key, now, Duration::from_hours(23)).unwrap();
                it.view.ca.now = clock::to_unix(now).as_secs().try_into().unwrap();
                it.journal.ca_change.as_mut().unwrap().authorities.new =
                    Some(Pem(brief.certificate));
            },
            Switch,
            &[],
            "the new CA lasts only until",
        ),
        (
            "the old key is lost",
            &[Prepare, Switch],
            |it| it.control_planes().for_each(|it| it.keys = Ca::New.into()),
            Abort,
            &[],
            "no control-plane node has the old CA's key",
        ),
        (
            "Windows",
            &[Prepare],
            |it| it.join("windows"),
            Switch,
            &[],
            "windows was not seen to trust both CAs, and could be locked out: the pod does not run",
        ),
        (
            "a node was prepared, and is down",
            &[Prepare],
            |it| it.set_down("w1"),
            Switch,
            &[],
            "`switch` is not complete on w1",
        ),
        (
            "it is down at finish",
            &[Prepare, Switch],
            |it| it.set_down("w1"),
            Finish,
            &[],
            "w1 may still need the old CA",
        ),
        (
            "and at abort",
            &[Prepare, Switch],
            |it| it.set_down("w1"),
            Abort,
            &[],
            "w1 may still need the new CA",
        ),
        (
            "its client certificate is old, and cannot be renewed",
            &[Prepare, Switch],
            |it| (it.machine("w2").client, it.machine("w2").refuses) = (Ca::Old, true),
            Finish,
            &[],
            "w2 may still need the old CA, and would be locked out without it: w2: it refuses",
        ),
        (
            "a late one is caught up",
            &[Prepare, Switch],
            |it| it.machine("w2").client = Ca::Old,
            Finish,
            &[],
            "",
        ),
        (
            "the new key is lost",
            &[Prepare],
            |it| it.control_planes().for_each(|it| it.keys = Ca::Old.into()),
            Switch,
            &[],
            "no control-plane node has the new CA's key",
        ),
    ];
    for (name, before, twist, stage, given_up, expected) in cases {
        let mut cluster = after(before);
        twist(&mut cluster);
        let stop = cluster.run(*stage, given_up).err().unwrap_or_default();
        assert!(
            stop.starts_with(expected) && stop.is_empty() == expected.is_empty(),
            "{name}: {stop}"
        );
        let is_dropped = cluster.control_planes().any(|it| it.trusts != Cas::BOTH);
        assert!(*stage < Finish || is_dropped == stop.is_empty(), "{name}");
    }
}

#[test]
fn the_stages_run_only_in_their_order() {
    let all = [Prepare, Switch, Finish, Abort];
    for (before, allowed) in [
        (&[][..], &[Prepare, Abort][..]),
        (&[Prepare], &[Prepare, Switch, Abort]),
        (&[Prepare, Switch], &[Switch, Finish, Abort]),
        (&[Prepare, Switch, Finish], &[Prepare, Finish]),
        (&[Prepare, Abort], &[Prepare, Abort]),
    ] {
        let record = after(before).journal.ca_change;
        let found = all.into_iter().filter(|it| check_order(*it, record.as_ref()).is_ok());
        assert_eq!(found.collect::<Vec<_>>(), allowed, "after {before:?}");
    }
}

#[test]
fn a_node_that_was_not_seen_is_looked_at_before_anything_else() {
    let mut cluster = after(&[Prepare, Switch]);
    let plan = cluster.begin(Finish, &[]);
    let steps = Forecast::new(&plan, &cluster.view, &cluster.journal).unwrap().steps;
    assert!(matches!(&steps[0].action, Action::Inspect(nodes) if nodes.len() == 5));
}

#[test]
fn an_abort_that_cannot_be_completed_leaves_the_way_forward_open() {
    let mut cluster = after(&[Prepare, Switch]);
    cluster.machine("w1").refuses = true;
    assert!(cluster.run(Abort, &[]).unwrap_err().starts_with("w1 may still need the new CA"));
    cluster.machine("w1").refuses = false;
    assert_eq!([Switch, Finish].map(|stage| cluster.run(stage, &[])), [Ok(()), Ok(())]);
}

#[test]
fn a_node_that_was_given_up_at_the_end_is_caught_up_when_it_is_back() {
    let mut cluster = after(&[Prepare, Switch]);
    cluster.set_down("w1");
    assert_eq!(cluster.run(Finish, &["w1"]), Ok(()));
    cluster.machine("w1").is_down = false;
    assert_eq!(cluster.machine("w1").trusts, Cas::BOTH);
    assert!(cluster.run(Prepare, &[]).unwrap_err().starts_with("the last change gave up w1"));
    assert_eq!(cluster.run(Finish, &[]), Ok(()));
    assert_eq!(cluster.machine("w1").trusts, Ca::New.into());
    assert!(cluster.journal.ca_change.unwrap().given_up.is_empty());
}

#[test]
fn a_kubelet_that_renews_just_before_the_signer_changes_back_is_not_locked_out() {
    let mut cluster = after(&[Prepare, Switch]);
    (cluster.machine("w1").client, cluster.machine("w1").serving) = (Ca::Old, Ca::Old);
    let outcome = cluster.run_with(Abort, &[], &mut |cluster| {
        if cluster.control_planes().any(|it| it.signer == Ca::New) {
            cluster.machine("w1").client = Ca::New;
        }
        true
    });
    assert_eq!((outcome, cluster.machine("w1").client), (Ok(()), Ca::Old));
}

#[test]
fn the_endorsement_is_there_from_prepare_until_finish_is_done() {
    let mut cluster = after(&[Prepare]);
    // As if a run was killed between storing the operator's key and recording that.
    (cluster.journal.ca_change.as_mut().unwrap().endorsement, cluster.is_endorsed) = (None, false);
    assert_eq!([Prepare, Switch].map(|stage| cluster.run(stage, &[])), [Ok(()), Ok(())]);
    let outcome = cluster.run_with(Finish, &[], &mut |cluster| {
        assert!(cluster.is_endorsed || cluster.machines.values().all(|it| !it.trusts.has(Ca::Old)));
        true
    });
    assert_eq!((outcome, cluster.is_endorsed), (Ok(()), false));
}
