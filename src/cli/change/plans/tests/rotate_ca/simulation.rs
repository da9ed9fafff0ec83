//! Runs stages in any order, under seeded faults. [`Cluster`] checks every state on the way.

use fastrand::Rng;

use super::cluster::Cluster;
use crate::cli::task::{Ca, Cas};
use crate::cli::view::CaStage::{Abort, Finish, Prepare, Switch};

const SEEDS: u64 = 200;

#[test]
fn no_state_that_the_plan_can_reach_locks_out_a_node_or_the_caller() {
    let ends = (0..SEEDS).map(simulate).collect::<Vec<_>>();
    let finished = ends.iter().filter(|it| **it == Ca::New).count();
    assert!(finished > 30 && ends.len() - finished > 30, "{finished} of {SEEDS} were finished");
}

/// Returns the CA that the cluster ends with.
fn simulate(seed: u64) -> Ca {
    let (mut rng, mut cluster) = (Rng::with_seed(seed), Cluster::new());
    cluster.verifies = rng.bool();
    let progress = |cluster: &Cluster| cluster.journal.ca_change.as_ref().map(|it| it.progress);
    for _ in 0..rng.u8(1..14) {
        if progress(&cluster).is_some_and(|it| it.has_ended()) {
            break;
        }
        if progress(&cluster).is_some_and(|it| it.is_complete) {
            use_kubeadm(&mut cluster, &mut rng);
        }
        let next = progress(&cluster).and_then(|it| it.next()).unwrap_or(Prepare);
        let stage = match rng.u8(..20) {
            0 => Abort,
            1..6 => [Prepare, Switch, Finish][rng.usize(..3)],
            _ => next,
        };
        let is_lost = |name: &&String| !name.starts_with("cp") && cluster.machines[*name].is_down;
        let lost = cluster.machines.keys().filter(is_lost).filter(|_| rng.u8(..3) == 0);
        let lost = lost.cloned().collect::<Vec<_>>();
        let lost = lost.iter().map(String::as_str).collect::<Vec<_>>();
        let _ = cluster.run_with(stage, &lost, &mut |cluster| {
            if rng.u8(..12) == 0 {
                meddle(cluster, &mut rng);
            }
            rng.u8(..70) != 0
        });
        // What the operator does about a run that has stopped.
        let names = cluster.machines.keys().filter(|_| rng.bool()).cloned().collect::<Vec<_>>();
        names.iter().for_each(|name| mend(&mut cluster, name));
    }

    // Once every node is back, the change can always be brought to an end.
    let names = cluster.machines.keys().cloned().collect::<Vec<_>>();
    names.iter().for_each(|name| mend(&mut cluster, name));
    let may_abort = progress(&cluster).is_some_and(|it| it.stage != Finish);
    if may_abort && rng.u8(..3) == 0 {
        assert_eq!(cluster.run(Abort, &[]), Ok(()), "seed {seed}");
    }
    while let Some(stage) = progress(&cluster).map_or(Some(Prepare), |it| it.next()) {
        assert_eq!(cluster.run(stage, &[]), Ok(()), "seed {seed}");
    }
    let end = progress(&cluster).unwrap().stage.goal();
    let only = Cas::from(end);
    assert!(cluster.control_planes().all(|it| (it.trusts, it.keys) == (only, only)), "seed {seed}");
    assert_eq!((cluster.published, cluster.for_joiners), (only, only), "seed {seed}");
    end
}

fn mend(cluster: &mut Cluster, name: &str) {
    let started = (cluster.view.ca.now, cluster.published);
    let machine = cluster.machine(name);
    if machine.is_down {
        machine.proxy = started;
    }
    (machine.is_down, machine.refuses) = (false, false);
}

/// What can happen at any moment.
fn meddle(cluster: &mut Cluster, rng: &mut Rng) {
    let name = rng.choice(cluster.machines.keys()).unwrap().clone();
    let signers = cluster.control_planes().map(|it| it.signer).collect::<Vec<_>>();
    let signer = rng.choice(signers).unwrap();
    match rng.u8(..8) {
        0 if !name.starts_with("cp") || rng.bool() => cluster.set_down(&name),
        1 | 2 => mend(cluster, &name),
        3 => cluster.machine(&name).refuses = true,
        4 => cluster.machine(&name).client = signer,
        5 => cluster.machine(&name).serving = signer,
        // It may take the name of one that is gone.
        6 => cluster.join(&format!("w{}", rng.u8(1..6))),
        _ => {}
    }
    cluster.assert_nobody_is_locked_out();
}

/// What can happen between two stages.
fn use_kubeadm(cluster: &mut Cluster, rng: &mut Rng) {
    match rng.u8(..4) {
        0 => cluster.control_planes().for_each(|it| it.kubeconfigs = it.signer.into()),
        1 => cluster.join("cp3"),
        _ => {}
    }
}
