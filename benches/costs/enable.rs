//! `enable` on a large cluster, with stand-ins for its pods.

use std::time::{Duration, Instant};

use crate::harness::kubeadm::{Cluster, Reply};
use crate::harness::spawn;
use crate::scale::{in_parallel, node_object};
use crate::{Benchmark, mebibytes};

pub const BENCHMARKS: &[Benchmark] = &[
    ("enable", || large_cluster(5000, 500)),
    ("enable-at-once", || large_cluster(5000, 5000)),
    ("enable-by-tens", || large_cluster(500, 10)),
];

const MOST_MEBIBYTES: f64 = 64.0;

fn large_cluster(count: usize, batch: usize) {
    let cluster = Cluster::on(Cluster::plane());
    spawn(cluster.dir(), "ip address replace 198.18.0.1/16 dev lo").succeed();
    in_parallel(1..count, |index| cluster.register(node_object(index, 50)));

    let start = Instant::now();
    let process = cluster.start(&format!("enable --yes --image a.example/b --batch {batch}"), "");
    let id = process.id();
    let meter = std::thread::spawn(move || peak_memory(id));
    let run = cluster.attend(process, |_| Reply::Works);
    let time = start.elapsed().as_secs_f64();
    let peak = meter.join().unwrap();

    run.ends(0, &[&format!("{count} of {count} nodes verify")]);
    assert_eq!((cluster.kubelets.switched().len(), run.changes().len()), (count, count + 1));
    println!(
        "enable, {count} Nodes, --batch {batch}: {peak:.1} MiB at its peak, {time:.0} s, \
         {} full lists of the Nodes",
        cluster.node_lists()
    );
    assert!(peak < MOST_MEBIBYTES);
}

/// In MiB, as last seen before the process ended.
fn peak_memory(process: u32) -> f64 {
    let read = || {
        std::thread::sleep(Duration::from_millis(5));
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        line.trim().trim_end_matches(" kB").parse().ok()
    };
    mebibytes(std::iter::from_fn(read).max().unwrap())
}
