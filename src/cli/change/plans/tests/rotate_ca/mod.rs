mod cluster;
mod simulation;

use cluster::Cluster;

use crate::cli::change::engine::{Action, Forecast};
use crate::cli::change::plans::check_order;
use crate::cli::task::Component::ApiServer;
use crate::cli::task::{Ca, Cas};
use crate::cli::view::CaStage::{self, Abort, Finish, Prepare, Switch};

type Twist = fn(&mut Cluster);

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
    let cases: &[(&str, &[CaStage], Twist, CaStage, &[&str], &str)] = &[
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
