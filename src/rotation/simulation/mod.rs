//! Drives the real rotation through years of random faults.
//!
//! The world around it only carries out its actions, on a folder and a cluster in memory. Its
//! certificates are not signed, which is what makes it fast.
//!
//! Each seed is one node, with either certificate. `SEED=123 cargo test simulation` runs that one
//! alone, and `scripts/mutants` shows that these checks catch a broken machine.

mod auditor;
pub(super) mod cluster;
pub(super) mod faults;
pub(super) mod world;

use std::time::Duration;

use world::World;

use crate::certificate::Profile;

const DAY: Duration = Duration::from_hours(24);
const YEAR: Duration = Duration::from_hours(365 * 24);

#[test]
fn ten_thousand_node_years_break_no_rule() {
    let only = std::env::var("SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    // Each with how long it has to live, how long it has lived, and how many requests it has filed.
    let mut runs = [(Profile::SERVING, 10_000), (Profile::CLIENT, 3_000)]
        .map(|(profile, years)| (profile, years * YEAR, Duration::ZERO, 0));
    for seed in only.unwrap_or(0).. {
        // They take turns, so that a broken rule of either shows early.
        for (profile, _, lived, requests) in runs.iter_mut().filter(|run| run.2 < run.1) {
            let mut world = World::random(seed, profile);
            let mut storm = Vec::new();
            if let Err(violation) = live(&mut world, &mut storm) {
                let (signer, state) = (profile.signer_name, world.rotation.condition(world.now()));
                panic!(
                    "SEED={seed}: {violation}\nfor {signer}, after {storm:?}\nit reports {state}"
                );
            }
            *lived += world.real;
            *requests += world.filings.len();
        }
        if only.is_some() || runs.iter().all(|(_, length, lived, _)| lived >= length) {
            break;
        }
    }
    for (profile, _, lived, requests) in runs {
        let years = lived.as_secs() / YEAR.as_secs();
        println!("{}: {years} node-years, {requests} requests", profile.signer_name);
    }
}

/// Storms of overlapping faults, each followed by a calm in which the node has to be well.
fn live(world: &mut World, storm: &mut Vec<&'static str>) -> Result<(), String> {
    for _ in 0..EPISODES {
        storm.clear();
        for _ in 0..world.rng.u32(1..=5) {
            faults::inject(world, storm)?;
            let pause = faults::some_time(&mut world.rng, Duration::from_hours(1));
            world.run_for(pause)?;
        }
        faults::heal(world);
        world.run_for(RECOVERY)?;
        world.auditor.is_calm = true;
        // Ending on a renewal lets the next storm hit a request in flight.
        let calm = match world.rotation.renew_at().filter(|_| world.rng.bool()) {
            Some(due) => crate::clock::between(world.now().wall, due),
            None => world.cluster.lifetime.mul_f64(2.0 * world.rng.f64()),
        };
        world.run_for(calm)?;
        world.auditor.is_calm = false;
    }
    Ok(())
}

const EPISODES: usize = 20;
/// The longest wait after a refusal, and then time for the pace, an approval and a held answer.
const RECOVERY: Duration = Duration::from_mins(25);
