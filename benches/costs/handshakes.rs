//! The resolver beside a fixed certificate.

use std::time::{Duration, Instant};

use kubelet_certs::Manager;
use kubelet_certs::node::{AddressType, NodeAddress};

use crate::common::{CURRENT, tls};
use crate::harness::RUNTIME;
use crate::median;

const IP: &str = "192.0.2.10";

pub fn compare() {
    let dir = tempfile::tempdir().unwrap();
    let (_, addresses) =
        tokio::sync::watch::channel(vec![NodeAddress::new(AddressType::InternalIP, IP)]);
    let (manager, task) =
        Manager::builder("node-a").cert_dir(dir.path()).build_standalone(addresses).unwrap();
    let task = RUNTIME.spawn(task);
    RUNTIME.block_on(manager.ready()).unwrap();
    let read = |name| std::fs::read_to_string(dir.path().join(name)).unwrap();
    let client = tls::client(&read("ca.crt"), None);
    let servers = [manager.resolver(), tls::fixed(Some(&read(CURRENT)))].map(tls::server);

    // Short turns, so that whatever else the machine does falls on both alike.
    let mut rates = [Vec::new(), Vec::new()];
    for turn in 0..400 {
        let which = turn % 2;
        manager.renew_now();
        let (start, mut handshakes) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(50) {
            tls::connect(&client, &servers[which], IP).unwrap();
            handshakes += 1;
        }
        rates[which].push(f64::from(handshakes) / start.elapsed().as_secs_f64());
    }
    task.abort();
    let [rotating, fixed] = rates.map(median);
    let difference = 100.0 * (rotating / fixed - 1.0);
    println!(
        "handshakes a second, rotating every 50 ms: {rotating:.0}; a fixed certificate {fixed:.0} \
         ({difference:+.1} %)"
    );
}
