//! `run` on one node.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::api::{Api, Patch, WatchEvent, WatchParams};
use serde_json::{Value, json};

use crate::common::process::{Process, Signal, kubelet_certs};
use crate::common::{CURRENT, stored};
use crate::harness::{Plane, REQUESTS, RUNTIME, TestNode, client_for, request_object, text};
use crate::{mebibytes, median, time_until};

const SAMPLES: u8 = 25;
const POLL: Duration = Duration::from_micros(250);

pub fn beside_the_kubelet() {
    let plane = Plane::start().with_signer();
    approve_everything(&plane);
    let stock = plane.node("stock", &["192.0.2.1"]);
    let kubelet = stock.start_kubelet(json!({ "serverTLSBootstrap": true }));
    stock.stores("192.0.2.1");
    let ours = plane.node("ours", &["192.0.2.1"]);
    let mut run = ours.run("");
    ours.stores("192.0.2.1");
    let bare = plane.node("bare", &["192.0.2.1"]);

    let mut times = [Vec::new(), Vec::new(), Vec::new()];
    for sample in 1..=SAMPLES {
        // One process files only five requests at once, and the pace is not what is measured.
        if sample % 5 == 1 {
            drop(run);
            run = ours.run("");
            run.reaches("Ready");
        }
        let ip = format!("192.0.2.{}", sample + 1);
        for (which, times) in times.iter_mut().enumerate() {
            // The kubelet looks once a second, so the address has to arrive at a random moment.
            std::thread::sleep(Duration::from_millis(fastrand::u64(100..1100)));
            times.push(
                1000.0
                    * if which == 2 {
                        bare_calls(&bare, &ip)
                    } else {
                        rotate([&stock, &ours][which], &ip)
                    },
            );
        }
    }
    let [theirs, own, floor] = times.map(median);
    println!(
        "address to stored certificate, median of {SAMPLES}: {own:.1} ms; kubelet {theirs:.1} ms; \
         the bare API calls {floor:.1} ms"
    );
    let calls = |node: &str| {
        plane.certificate_calls(&format!("system:node:{node}")).len() as f64
            / f64::from(SAMPLES + 1)
    };
    println!(
        "calls to the certificates API for each rotation: {:.1}; kubelet {:.1}",
        calls("ours"),
        calls("stock")
    );
    let resident = |process: &Process| mebibytes(process.status_field("VmRSS"));
    println!("resident memory: {:.1} MiB; kubelet {:.1} MiB", resident(&run), resident(&kubelet));

    std::thread::sleep(Duration::from_secs(15));
    let before = [&run, &kubelet].map(context_switches);
    std::thread::sleep(Duration::from_secs(90));
    let [own, theirs] = [(&run, &before[0]), (&kubelet, &before[1])].map(|(process, before)| {
        let grown = |(thread, count): (String, u64)| count - before.get(&thread).unwrap_or(&0);
        context_switches(process).into_iter().map(grown).sum::<u64>() as f64 / 90.0
    });
    println!("context switches a second, over 90 s at rest: {own:.2}; kubelet {theirs:.0}");
}

/// Twenty idle managers, so that ten minutes give a fair mean of watches that last five to ten.
pub fn calls_at_rest() {
    const MANAGERS: usize = 20;
    const REST: Duration = Duration::from_secs(620);
    let plane = Plane::start().with_signer();
    approve_everything(&plane);
    let nodes = (0..MANAGERS).map(|index| plane.node(&format!("idle-{index}"), &["192.0.2.1"]));
    let nodes = nodes.collect::<Vec<_>>();
    let runs = nodes.iter().map(|node| node.run("")).collect::<Vec<_>>();
    runs.iter().for_each(|run| assert_eq!(run.reaches("Ready").0, 200));
    let calls_of = |node: &TestNode<'_>| plane.calls(&format!("system:node:{}", node.name));
    let before = nodes.iter().map(|node| calls_of(node).len()).collect::<Vec<_>>();
    std::thread::sleep(REST);

    // Each manager's calls at rest, with the time since its last watch began.
    let mut gaps = Vec::new();
    for (node, before) in nodes.iter().zip(before) {
        let calls = calls_of(node);
        let time = |call: &Value| {
            humantime::parse_rfc3339(&text(&call["requestReceivedTimestamp"])).unwrap()
        };
        let is_watch =
            |call: &&Value| call["verb"] == "watch" && call["objectRef"]["resource"] == "nodes";
        let last_watch = calls[..before].iter().rfind(is_watch).unwrap();
        let times = [last_watch].into_iter().chain(&calls[before..]).map(time).collect::<Vec<_>>();
        gaps.extend(
            times.windows(2).map(|pair| pair[1].duration_since(pair[0]).unwrap().as_secs_f64()),
        );
    }
    let shortest = gaps.iter().copied().fold(f64::INFINITY, f64::min);
    println!(
        "at rest, {MANAGERS} managers made {} calls in {} s; between two calls of one manager: \
         median {:.0} s, shortest {shortest:.0} s",
        gaps.len(),
        REST.as_secs(),
        median(gaps.clone()),
    );
}

/// Ten thousand rotations, from the standalone CA because a cluster's pace would take 28 hours.
pub fn soak() {
    let dir = tempfile::tempdir().unwrap();
    let run = kubelet_certs(
        dir.path(),
        "run --standalone --node-name node-a --node-ip 192.0.2.10 --cert-dir .",
    );
    run.logs("Ready");
    let leaf = || stored(dir.path());
    for rotation in 1..=10_000 {
        let old = leaf();
        time_until(Instant::now(), Duration::from_millis(2), || {
            // A signal that arrives while the last rotation is being stored counts towards that
            // one.
            run.signal(Signal::USR1);
            leaf() != old
        });
        if [10, 1000, 10_000].contains(&rotation) {
            std::thread::sleep(Duration::from_millis(100));
            let descriptors = std::fs::read_dir(format!("/proc/{}/fd", run.id())).unwrap().count();
            let (resident, files) =
                (mebibytes(run.status_field("VmRSS")), crate::common::file_names(dir.path()).len());
            println!(
                "after {rotation} rotations: {resident:.1} MiB, {descriptors} file descriptors, \
                 {files} files"
            );
        }
    }
}

/// For each thread, as one that ends takes its count with it.
fn context_switches(process: &Process) -> std::collections::HashMap<String, u64> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten();
    let count = |thread: std::fs::DirEntry| {
        let status = std::fs::read_to_string(thread.path().join("status")).ok()?;
        let counts = status
            .lines()
            .filter_map(|line| line.split_once("ctxt_switches:")?.1.trim().parse::<u64>().ok());
        Some((thread.file_name().into_string().ok()?, counts.sum()))
    };
    threads.filter_map(count).collect()
}

fn rotate(node: &TestNode<'_>, ip: &str) -> f64 {
    let link = || std::fs::read_link(node.folder().join(CURRENT)).ok();
    let (old, start) = (link(), Instant::now());
    node.set_addresses(&[ip]);
    // The kubelet names its files by the second, so two in one second share a name.
    let is_kubelet = old.as_ref().is_some_and(|path| path.is_absolute());
    time_until(start, POLL, || {
        (is_kubelet || link() != old) && stored(&node.folder()).is_some_and(|it| it.covers(ip))
    })
}

/// The address, the request, its approval and its signature, with no watch, key or disk of ours.
fn bare_calls(node: &TestNode<'_>, ip: &str) -> f64 {
    let name = format!("bare-{ip}");
    let (request, start) = (request_object(&node.name, &name, &[ip]), Instant::now());
    node.set_addresses(&[ip]);
    let version = text(&node.plane.must("POST", REQUESTS, &request)["metadata"]["resourceVersion"]);
    let requests = Api::<CertificateSigningRequest>::all(node.plane.admin());
    RUNTIME.block_on(async {
        let params = WatchParams::default().fields(&format!("metadata.name={name}"));
        let mut events = requests.watch(&params, &version).await.unwrap().boxed();
        while let Some(WatchEvent::Modified(request)) = events.try_next().await.unwrap() {
            if request.status.is_some_and(|status| status.certificate.is_some()) {
                return start.elapsed().as_secs_f64();
            }
        }
        panic!("the watch ended");
    })
}

fn approve_everything(plane: &Plane) {
    let version = text(&plane.get(REQUESTS)["metadata"]["resourceVersion"]);
    let requests =
        Api::<CertificateSigningRequest>::all(client_for(&plane.dir().join("admin.conf")));
    let approval = Patch::Merge(
        json!({ "status": { "conditions": [{ "type": "Approved", "status": "True" }] } }),
    );
    RUNTIME.spawn(async move {
        let mut events = requests.watch(&WatchParams::default(), &version).await.unwrap().boxed();
        while let Ok(Some(event)) = events.try_next().await {
            if let WatchEvent::Added(request) = event {
                requests
                    .patch_approval(&request.metadata.name.unwrap(), &Default::default(), &approval)
                    .await
                    .unwrap();
            }
        }
    });
}
