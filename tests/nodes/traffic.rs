//! Clients that keep calling the API and reading a log, and count their failures.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::harness::{Node, outside, run, text, try_kubectl, until};

/// They stop when this is dropped.
pub struct Traffic {
    is_stopped: Arc<AtomicBool>,
    clients: Vec<(String, JoinHandle<Tally>)>,
}

#[derive(Debug, Default)]
struct Tally {
    calls: usize,
    failures: Vec<String>,
    /// The most failures in a row.
    longest_run: usize,
}

impl Traffic {
    /// One writes through each API server to etcd, and one reads the log of `pod`. Each call is on
    /// a new connection.
    pub fn start(api_servers: &[Node], pod: &str) -> Self {
        let write = |node: &Node| {
            let server = format!("--server https://{}:6443", node.address());
            let words =
                format!("{server} annotate --overwrite namespace default {}=CALL", node.name);
            (format!("the API on {}", node.name), vec![words])
        };
        let log = format!("-n kube-system logs --tail 1 {pod}");
        // After a restart of the API server, its kubelet is slow to report its pods.
        let is_ready = format!("-n kube-system wait --for=condition=Ready --timeout=5s pod/{pod}");
        until("the log can be read", || try_kubectl(&is_ready).and(try_kubectl(&log)).is_some());
        Self::of(api_servers.iter().map(write).chain([("the log".to_owned(), vec![log])]))
    }

    /// One asks these API servers in turn until one answers, as a load balancer would.
    pub fn to_any(api_servers: &[Node]) -> Self {
        let read = |node: &Node| {
            format!("--server https://{}:6443 get --raw /api/v1/nodes", node.address())
        };
        Self::of([("either API server".to_owned(), api_servers.iter().map(read).collect())])
    }

    /// Each client has a name, and the calls of which one has to succeed.
    fn of(clients: impl IntoIterator<Item = (String, Vec<String>)>) -> Self {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let start = |(name, calls): (String, Vec<String>)| {
            let is_stopped = is_stopped.clone();
            (name, std::thread::spawn(move || keep_calling(&calls, &is_stopped)))
        };
        Self { clients: clients.into_iter().map(start).collect(), is_stopped }
    }

    /// The API may never fail. A log cannot be read for a moment while its kubelet restarts.
    #[track_caller]
    pub fn assert_no_outage(mut self) {
        const MOST_LOG_FAILURES_IN_A_ROW: usize = 10;
        self.is_stopped.store(true, Ordering::Relaxed);
        for (name, client) in std::mem::take(&mut self.clients) {
            let Tally { calls, failures, longest_run } = client.join().unwrap();
            eprintln!(
                "{name}: {} of {calls} calls failed, and at most {longest_run} in a row",
                failures.len()
            );
            failures.iter().for_each(|failure| eprint!("  {failure}"));
            let allowed = if name == "the log" { MOST_LOG_FAILURES_IN_A_ROW } else { 0 };
            assert!(calls > failures.len() && longest_run <= allowed, "{name}");
        }
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }
}

fn keep_calling(calls: &[String], is_stopped: &AtomicBool) -> Tally {
    let (mut tally, mut in_a_row) = (Tally::default(), 0);
    while !is_stopped.load(Ordering::Relaxed) {
        tally.calls += 1;
        let failure = |words: &String| {
            let words = words.replace("CALL", &tally.calls.to_string());
            let output = run(&mut outside(&format!("kubectl --request-timeout=10s {words}")));
            (!output.status.success()).then(|| format!("call {}: {}", tally.calls, text(&output)))
        };
        let failed = calls.iter().map(failure).collect::<Option<String>>();
        in_a_row = if failed.is_some() { in_a_row + 1 } else { 0 };
        tally.failures.extend(failed);
        tally.longest_run = tally.longest_run.max(in_a_row);
        std::thread::sleep(Duration::from_millis(400));
    }
    tally
}
