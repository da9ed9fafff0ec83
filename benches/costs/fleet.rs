//! Five thousand real managers on a paused clock, and the load that they put on a signer.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kubelet_certs::node::{AddressType, NodeAddress};
use kubelet_certs::testing::{Clock, MemorySigner};
use kubelet_certs::{Answer, Manager, Progress, Signer, SignerError, SigningRequest};
use tokio::time::{Instant, sleep};

const MANAGERS: usize = 5000;
const LIFETIME: Duration = Duration::from_hours(1);

/// Counts the calls in each second, and fails them until the outage ends.
#[derive(Clone)]
struct Counter {
    signer: MemorySigner,
    start: Instant,
    outage: Duration,
    calls: Arc<Mutex<BTreeMap<u64, u64>>>,
}

impl Signer for Counter {
    async fn submit(&self, request: &SigningRequest, _: &Progress) -> Result<Answer, SignerError> {
        *self.calls.lock().unwrap().entry(self.start.elapsed().as_secs()).or_default() += 1;
        match self.start.elapsed() < self.outage {
            true => Err(SignerError::unreachable("down")),
            false => Ok(self.signer.issue(request)),
        }
    }
}

pub fn simulate() {
    for outage in [0, 45, 600] {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let calls = runtime.unwrap().block_on(run(Duration::from_secs(outage)));
        let describe = |seconds: std::ops::Range<u64>| {
            let calls = calls.range(seconds).collect::<Vec<_>>();
            let (total, peak) = (
                calls.iter().map(|it| it.1).sum::<u64>(),
                calls.iter().map(|it| it.1).max().unwrap(),
            );
            format!(
                "{total} requests over {} s, at most {peak} a second",
                1 + calls[calls.len() - 1].0 - calls[0].0
            )
        };
        match outage {
            0 => println!(
                "starting together: {}\nrenewing an hour's certificates: {}",
                describe(0..60),
                describe(60..u64::MAX)
            ),
            _ => println!("after an outage of {outage} s: {}", describe(outage..outage + 60)),
        }
    }
}

async fn run(outage: Duration) -> BTreeMap<u64, u64> {
    let clock = Clock::new();
    let signer = MemorySigner::manual(&clock).unwrap();
    let counter = Counter { signer, start: Instant::now(), outage, calls: Arc::default() };
    let (_, addresses) =
        tokio::sync::watch::channel(vec![NodeAddress::new(AddressType::InternalIP, "192.0.2.10")]);
    for index in 0..MANAGERS {
        let builder = Manager::builder(format!("node-{index}")).clock(&clock).lifetime(LIFETIME);
        tokio::spawn(builder.build(counter.clone(), addresses.clone()).unwrap().1);
    }
    sleep(LIFETIME).await;
    counter.calls.lock().unwrap().clone()
}
