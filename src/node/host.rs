//! What the operating system knows about this host's name and addresses.

use std::net::{IpAddr, ToSocketAddrs};

use serde::Deserialize;

use crate::{Error, ErrorKind};

/// The facts from which a kubelet works out its Node's addresses.
///
/// [`Host::detect`] reads them from the system; a host or a test may also fill them in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Host {
    /// The kernel's host name.
    pub hostname: String,
    /// What DNS answers for the node's name.
    pub resolved: Vec<IpAddr>,
    /// The addresses of the interfaces that are up.
    pub interfaces: Vec<InterfaceAddress>,
    /// The interfaces that have a default IPv4 route, in the kernel's order.
    pub default_routes_v4: Vec<String>,
    /// The interfaces that have a default IPv6 route through a gateway, in the kernel's order.
    pub default_routes_v6: Vec<String>,
}

/// An address on a network interface.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct InterfaceAddress {
    /// The interface's name. `lo` is the loopback interface.
    pub interface: String,
    /// The address.
    pub ip: IpAddr,
}

impl InterfaceAddress {
    /// The address `ip` on `interface`.
    pub fn new(interface: impl Into<String>, ip: IpAddr) -> Self {
        let interface = interface.into();
        Self { interface, ip }
    }
}

impl Host {
    /// Reads the host name, the interfaces and the routes, and looks up the node's name:
    /// `hostname_override`, else the host name. The look-up blocks, and its failure is no error.
    /// Routes are read only on Linux.
    pub fn detect(hostname_override: Option<&str>) -> Result<Self, Error> {
        let mut host = Self::without_dns()?;
        let name = hostname_override.unwrap_or(&host.hostname).trim();
        let resolved = (name, 0).to_socket_addrs().into_iter().flatten();
        host.resolved = resolved.map(|address| address.ip()).collect();
        Ok(host)
    }

    pub(crate) fn without_dns() -> Result<Self, Error> {
        let interfaces = if_addrs::get_if_addrs().map_err(|error| {
            let cure = "allow this process AF_NETLINK sockets";
            Error::new(
                ErrorKind::Io,
                format!("cannot list the network interfaces: {error}; {cure}"),
            )
            .caused_by(error)
        })?;
        let table = |path| std::fs::read_to_string(path).unwrap_or_default();
        Ok(Self {
            hostname: Self::kernel_name(),
            resolved: Vec::new(),
            interfaces: interfaces
                .iter()
                .filter(|entry| entry.is_oper_up())
                .map(|entry| InterfaceAddress::new(&entry.name, entry.ip()))
                .collect(),
            default_routes_v4: default_routes_v4(&table("/proc/net/route")),
            default_routes_v6: default_routes_v6(&table("/proc/net/ipv6_route")),
        })
    }

    pub(crate) fn kernel_name() -> String {
        let system = rustix::system::uname();
        system.nodename().to_string_lossy().into_owned()
    }
}

fn default_routes_v4(table: &str) -> Vec<String> {
    default_routes(table, |fields| match fields {
        [interface, destination, ..] if is_zero(destination) => Some(interface),
        _ => None,
    })
}

fn default_routes_v6(table: &str) -> Vec<String> {
    default_routes(table, |fields| match fields {
        [to, _, _, _, gateway, .., interface] if is_zero(to) && !is_zero(gateway) => {
            Some(interface)
        }
        _ => None,
    })
}

fn default_routes(table: &str, pick: for<'a> fn(&[&'a str]) -> Option<&'a str>) -> Vec<String> {
    let interface = |line: &str| pick(&line.split_whitespace().collect::<Vec<_>>()).map(Into::into);
    table.lines().filter_map(interface).collect()
}

fn is_zero(hex: &str) -> bool {
    hex.bytes().all(|digit| digit == b'0')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_default_routes_are_read_from_the_kernels_tables() {
        let v4 = "Iface\tDestination\tGateway \tFlags\n\
                  eth0\t000200C0\t00000000\t0001\n\
                  eth1\t00000000\t010200C0\t0003\n\n";
        assert_eq!(default_routes_v4(v4), ["eth1"]);

        let (zero, other) = ("0".repeat(32), format!("fe80{}1", "0".repeat(27)));
        let row = |to: &str, via: &str, name| format!("{to} 00 {zero} 00 {via} 400 1 0 3 {name}\n");
        let v6 =
            row(&other, &other, "eth0") + &row(&zero, &other, "eth1") + &row(&zero, &zero, "lo");
        assert_eq!(default_routes_v6(&v6), ["eth1"]);
    }
}
