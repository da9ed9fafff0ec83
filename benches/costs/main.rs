//! What kubelet-certs costs, each figure beside its peer or its floor. Run it with `scripts/bench`.

mod approver;
mod check;
#[path = "../../tests/common/mod.rs"]
mod common;
mod enable;
mod fleet;
mod handshakes;
#[path = "../../tests/cluster/harness/mod.rs"]
mod harness;
mod kubelets;
mod list;
mod monitor;
mod node;
mod scale;

use std::time::{Duration, Instant};

type Benchmark = (&'static str, fn());

fn main() {
    if let Some(kubeconfig) = std::env::var_os(list::AS_CHILD) {
        return list::with_kube(kubeconfig.as_ref());
    }
    let chosen = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect::<Vec<_>>();
    let on_one_node: &[Benchmark] = &[
        ("node", node::beside_the_kubelet),
        ("rest", node::calls_at_rest),
        ("list", list::compare),
        ("soak", node::soak),
        ("handshakes", handshakes::compare),
        ("fleet", fleet::simulate),
    ];
    let benchmarks = [
        on_one_node,
        approver::BENCHMARKS,
        check::BENCHMARKS,
        monitor::BENCHMARKS,
        enable::BENCHMARKS,
    ]
    .concat();
    let names = benchmarks.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    if let Some(unknown) = chosen.iter().find(|word| !names.contains(&word.as_str())) {
        panic!("there is no benchmark {unknown}; use {names:?}");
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

/// Of all its threads, those that have ended too.
fn cpu_seconds(process: u32) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    let user_and_system = after_name.skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

/// The seconds from `start` until `reached`, which is tried every `step`.
fn time_until(start: Instant, step: Duration, mut reached: impl FnMut() -> bool) -> f64 {
    while !reached() {
        assert!(start.elapsed() < Duration::from_mins(10), "the benchmark is stuck");
        std::thread::sleep(step);
    }
    start.elapsed().as_secs_f64()
}
