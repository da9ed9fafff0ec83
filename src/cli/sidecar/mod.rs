//! Beside a stock kubelet, which reads its certificate file properly only when it starts.

mod command;
mod handover;
mod kubelet;
mod metrics;

mod runner;
pub(crate) mod systemd;

use std::time::SystemTime;

pub(crate) use command::Command;

pub(crate) use runner::{KubeletCondition, Sidecar, SidecarSettings};

use crate::certificate::Pair;
use crate::node::{AddressType, Host, NodeAddress, NodeIps, is_global_unicast};
use crate::{Error, Template, signer, text};

/// A self-signed pair for the host's addresses.
pub(crate) fn make_placeholder(node_name: Option<&str>, node_ips: &NodeIps) -> Result<Pair, Error> {
    // The kubelet is waiting, and at boot DNS may not answer yet.
    let host = Host::without_dns()?;
    let own = host.interfaces.iter().map(|entry| entry.ip).filter(|ip| is_global_unicast(*ip));
    let mut ips = node_ips.fixed().iter().copied().chain(own).take(MOST_IPS).collect::<Vec<_>>();
    if ips.is_empty() {
        ips.push(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let name = node_name.unwrap_or(&host.hostname).to_ascii_lowercase();
    let addresses = ips.iter().map(|ip| NodeAddress::new(AddressType::InternalIP, ip.to_string()));
    let addresses = addresses.chain([NodeAddress::new(AddressType::Hostname, name)]);
    let template = Template::new(&addresses.collect::<Vec<_>>());

    tracing::info!("storing a self-signed placeholder for {}", text::list(template.names()));
    signer::placeholder(template.names(), SystemTime::now())
}

/// kube-proxy in IPVS mode puts every Service's IP on an interface.
const MOST_IPS: usize = 64;
