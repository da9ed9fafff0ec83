//! The kubelet's rules for filling in `status.addresses`.

use std::net::IpAddr;

use super::node_ip::{is_global_unicast, objection};
use super::{AddressType, Host, NodeAddress, NodeIps, node_name, parse_ip};
use crate::Error;

/// The kubelet settings that decide a Node's name and addresses.
///
/// ```
/// use kubelet_certs::node::{AddressSettings, Host};
///
/// let mut settings = AddressSettings::default();
/// settings.hostname_override = Some("Node-A".into());
/// settings.node_ips = "192.0.2.10".parse()?;
/// let addresses = settings.addresses(&Host::default())?;
/// assert_eq!(addresses[0].address, "192.0.2.10");
/// assert_eq!(addresses[1].address, "node-a");
/// # Ok::<_, kubelet_certs::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AddressSettings {
    /// `--hostname-override`.
    pub hostname_override: Option<String>,
    /// `--node-ip`.
    pub node_ips: NodeIps,
    /// `--cloud-provider`, with what the provider has said.
    pub cloud_provider: CloudProvider,
}

/// Who else has a say in a Node's addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloudProvider {
    /// Nobody: the kubelet reports the host's own.
    #[default]
    None,
    /// A cloud controller manager writes them later. This holds what the Node has now.
    External(Vec<NodeAddress>),
    /// The kubelet asked the cloud itself, and got this list.
    Listed(Vec<NodeAddress>),
}

impl AddressSettings {
    /// The node's name: the override, else the host name, trimmed and lower-cased.
    pub fn node_name(&self, host: &Host) -> Result<String, Error> {
        node_name(self.overridden().unwrap_or(&host.hostname))
    }

    /// The addresses that the kubelet reports.
    ///
    /// Without fixed `node_ips`, the one InternalIP is the node's name if that is an IP, or else an
    /// address of this host that the name resolves to, or else that of the default route's
    /// interface. IPv4 is preferred unless `node_ips` is `::`. A cloud's list is narrowed to
    /// `node_ips`, and an external provider's addresses are kept as they are.
    ///
    /// IPs named in `node_ips` are taken as given: [`NodeIps::validate`] checks them.
    pub fn addresses(&self, host: &Host) -> Result<Vec<NodeAddress>, Error> {
        let name = self.node_name(host)?;
        let ips = match &self.cloud_provider {
            CloudProvider::Listed(listed) => return self.select_listed(listed, name),
            CloudProvider::External(current) if !current.is_empty() => return Ok(current.clone()),
            CloudProvider::External(_) if self.node_ips.is_unset() => Vec::new(),
            _ if self.node_ips.fixed().is_empty() => vec![self.detect(&name, host)?],
            _ => self.node_ips.fixed().to_vec(),
        };
        let internal = |ip: &IpAddr| NodeAddress::new(AddressType::InternalIP, ip.to_string());
        let hostname = NodeAddress::new(AddressType::Hostname, name);
        Ok(ips.iter().map(internal).chain([hostname]).collect())
    }

    fn overridden(&self) -> Option<&str> {
        self.hostname_override.as_deref().filter(|name| !name.is_empty())
    }

    fn detect(&self, name: &str, host: &Host) -> Result<IpAddr, Error> {
        let resolved = host.resolved.iter().copied();
        let by_route = [(&host.default_routes_v4, false), (&host.default_routes_v6, true)]
            .into_iter()
            .filter_map(|(routes, ipv6)| behind_default_route(host, routes, ipv6));
        parse_ip(name)
            .or_else(|| self.prefer(resolved.filter(|ip| objection(*ip, host).is_none())))
            .or_else(|| self.prefer(by_route))
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{name} does not resolve to an address of this host, and no default route \
                     leads to one; set --node-ip"
                ))
            })
    }

    /// The first IP of the preferred family, else the first of the other.
    fn prefer(&self, ips: impl Iterator<Item = IpAddr>) -> Option<IpAddr> {
        ips.min_by_key(|ip| ip.is_ipv6() != self.node_ips.prefers_ipv6())
    }

    fn select_listed(
        &self,
        listed: &[NodeAddress],
        name: String,
    ) -> Result<Vec<NodeAddress>, Error> {
        let mut addresses = match self.node_ips.fixed() {
            [] => listed.to_vec(),
            [ip] => narrow_to(*ip, listed)?,
            _ => {
                let cause = "a pair of node IPs needs an external cloud provider, or none";
                return Err(Error::invalid(format!("{cause}; give one IP")));
            }
        };
        if self.node_ips.fixed().is_empty() && !self.node_ips.is_unset() {
            let other_family = |ip: IpAddr| ip.is_ipv6() != self.node_ips.prefers_ipv6();
            addresses.sort_by_key(|entry| parse_ip(&entry.address).is_some_and(other_family));
        }

        let is_hostname = |entry: &NodeAddress| entry.kind == AddressType::Hostname;
        let vouched = listed.is_empty() || addresses.iter().any(|entry| entry.address == name);
        let overridden = self.overridden().is_some();
        match addresses.iter_mut().find(|entry| is_hostname(entry)) {
            Some(entry) if overridden => entry.address = name,
            None if overridden || vouched => {
                addresses.push(NodeAddress::new(AddressType::Hostname, name));
            }
            _ => {}
        }
        let mut seen = false;
        addresses.retain(|entry| !is_hostname(entry) || !std::mem::replace(&mut seen, true));
        Ok(addresses)
    }
}

/// Puts `ip` first, and drops the other addresses of its type.
fn narrow_to(ip: IpAddr, listed: &[NodeAddress]) -> Result<Vec<NodeAddress>, Error> {
    let is_ip = |entry: &&NodeAddress| parse_ip(&entry.address) == Some(ip);
    let matches = listed.iter().filter(is_ip).collect::<Vec<_>>();
    if matches.is_empty() {
        return Err(Error::invalid(format!(
            "the cloud provider does not list node IP {ip}; use one that it lists, or unset --node-ip"
        )));
    }
    let other_type = |entry: &&NodeAddress| matches.iter().all(|found| found.kind != entry.kind);
    let others = listed.iter().filter(other_type);
    Ok(matches.iter().copied().chain(others).cloned().collect())
}

/// Routers that announce a loopback address leave only a link-local one on the route's interface.
fn behind_default_route(host: &Host, routes: &[String], ipv6: bool) -> Option<IpAddr> {
    let first_on = |interface: &str| {
        let entries = host.interfaces.iter().filter(|entry| entry.interface == interface);
        let mut ips = entries.map(|entry| entry.ip);
        ips.find(|ip| ip.is_ipv6() == ipv6 && is_global_unicast(*ip))
    };
    routes.iter().find_map(|interface| first_on(interface).or_else(|| first_on("lo")))
}
