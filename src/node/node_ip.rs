//! The kubelet's `--node-ip`.

use std::net::IpAddr;
use std::str::FromStr;

use super::{Host, parse_ip};
use crate::Error;
use crate::text::quoted;

/// The value of `--node-ip`: nothing, one IP, one of each family, or `0.0.0.0` or `::` to detect
/// an address of that family.
///
/// It parses as the kubelet's does, but also takes IPv6 in brackets, and refuses an item that is
/// not an IP where the kubelet would ignore it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeIps(Vec<IpAddr>);

impl NodeIps {
    /// Makes the kubelet's checks: each IP can be dialled, and is on one of the host's interfaces.
    pub fn validate(&self, host: &Host) -> Result<(), Error> {
        match self.fixed().iter().find_map(|ip| Some((ip, objection(*ip, host)?))) {
            None => Ok(()),
            Some((ip, objection)) => Err(Error::invalid(format!(
                "node IP {ip} is {objection}; use an address that `ip address` shows"
            ))),
        }
    }

    pub(super) fn is_unset(&self) -> bool {
        self.0.is_empty()
    }

    /// The IPs that were named outright.
    pub(crate) fn fixed(&self) -> &[IpAddr] {
        match self.0.as_slice() {
            [ip] if ip.is_unspecified() => &[],
            ips => ips,
        }
    }

    pub(crate) fn prefers_ipv6(&self) -> bool {
        self.0.first().is_some_and(IpAddr::is_ipv6)
    }
}

impl FromStr for NodeIps {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |cause: String| {
            Error::invalid(format!("{cause}; give one IP, or an IPv4 and an IPv6 address"))
        };
        let parse = |item: &str| {
            let bare = item.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            parse_ip(bare.unwrap_or(item))
                .ok_or_else(|| refuse(format!("{} is not an IP address", quoted(item))))
        };
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let ips = items.map(parse).collect::<Result<Vec<_>, _>>()?;
        let cause = match ips.as_slice() {
            [a, b] if a.is_ipv4() == b.is_ipv4() => "both node IPs are of one family",
            [a, b] if a.is_unspecified() || b.is_unspecified() => "0.0.0.0 and :: must stand alone",
            [_, _, _, ..] => "there are more than two node IPs",
            _ => return Ok(Self(ips)),
        };
        Err(refuse(cause.to_owned()))
    }
}

/// Why the kubelet would not report `ip`.
pub(super) fn objection(ip: IpAddr, host: &Host) -> Option<&'static str> {
    if !is_global_unicast(ip) {
        Some("loopback, link-local, multicast or unspecified")
    } else if !host.interfaces.iter().any(|entry| entry.ip == ip) {
        Some("on no interface of this host")
    } else {
        None
    }
}

/// As in Go, where private ranges count as global.
pub(crate) fn is_global_unicast(ip: IpAddr) -> bool {
    let scoped = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(scoped || ip.is_loopback() || ip.is_multicast() || ip.is_unspecified())
}
