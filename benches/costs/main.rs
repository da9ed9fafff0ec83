//! What kubelet-certs costs, each figure beside its peer or its floor. Run it with `scripts/bench`.

#[path = "../../tests/common/mod.rs"]
mod common;
mod fleet;
mod handshakes;
#[path = "../../tests/cluster/harness/mod.rs"]
mod harness;
mod node;
mod scale;

use std::time::{Duration, Instant};

fn main() {
    let chosen = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect::<Vec<_>>();
    let benchmarks: [(&str, fn()); 6] = [
        ("node", node::beside_the_kubelet),
        ("soak", node::soak),
        ("handshakes", handshakes::compare),
        ("backlog", scale::backlog),
        ("scale", scale::large_cluster),
        ("fleet", fleet::simulate),
    ];
    if let Some(unknown) =
        chosen.iter().find(|word| benchmarks.iter().all(|(name, _)| name != word))
    {
        panic!("there is no benchmark {unknown}; use {:?}", benchmarks.map(|(name, _)| name));
    }
    for (name, run) in benchmarks {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            println!("== {name}");
            run();
        }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn mebibytes(kibibytes: u64) -> f64 {
    kibibytes as f64 / 1024.0
}

/// The seconds from `start` until `reached`, which is tried every `step`.
fn time_until(start: Instant, step: Duration, mut reached: impl FnMut() -> bool) -> f64 {
    while !reached() {
        assert!(start.elapsed() < Duration::from_mins(10), "the benchmark is stuck");
        std::thread::sleep(step);
    }
    start.elapsed().as_secs_f64()
}
