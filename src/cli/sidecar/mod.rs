//! Beside a stock kubelet, which reads its certificate file properly only when it starts.

mod command;
mod handover;
mod metrics;
mod restart;
mod runner;
pub(crate) mod systemd;

use std::time::SystemTime;

pub(crate) use command::Command;
pub(crate) use restart::restart_kubelet;
pub(crate) use runner::{KubeletCondition, Sidecar, SidecarSettings};

use crate::manager::Opened;
use crate::node::{AddressType, Host, NodeAddress, NodeIps, is_global_unicast};
use crate::{Error, Template, signer, text};

/// Has the manager store a self-signed pair for the host's addresses, unless there is a whole pair
/// that is not known to be another node's.
pub(crate) fn ensure_placeholder(
    opened: &mut Opened,
    node_name: Option<&str>,
    node_ips: &NodeIps,
) -> Result<(), Error> {
    let has_pair = opened.stored.as_ref().is_some_and(|it| it.certificate.is_usable_by(node_name));
    let (Some(folder), false) = (&mut opened.folder, has_pair) else {
        return Ok(());
    };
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

    let pair = signer::placeholder(template.names(), SystemTime::now())?;
    folder.hold(pair.clone());
    tracing::info!("storing a self-signed placeholder for {}", text::list(template.names()));
    opened.stored = Some(pair);
    Ok(())
}

/// kube-proxy in IPVS mode puts every Service's IP on an interface.
const MOST_IPS: usize = 64;
