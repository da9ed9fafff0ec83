//! The host and port at which the API server dials a kubelet.

use std::fmt;

use super::{AddressType, NodeAddress};

/// Where a client dials a kubelet. It displays as `host:port`, with IPv6 in brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// An address of the Node, spelled as the Node has it.
    pub host: String,
    /// The kubelet's port.
    pub port: u16,
    /// The Node has no addresses at all, so `host` is its name. Early API servers dialled that.
    /// Today's refuses such a Node, so a host that wants to behave as it does has to refuse it too.
    pub is_fallback: bool,
}

/// Picks a Node's endpoint as the API server does: the first address of the first `preferred` type
/// that is present, and `port` (`status.daemonEndpoints.kubeletEndpoint.Port`) or else 10250.
///
/// `None` means that the Node has addresses, but none of a preferred type. A Node with no addresses
/// gives its name, marked with [`Endpoint::is_fallback`], where the API server gives an error.
pub fn endpoint(
    node_name: &str,
    addresses: &[NodeAddress],
    port: Option<i32>,
    preferred: &[AddressType],
) -> Option<Endpoint> {
    let of_type = |kind: &AddressType| addresses.iter().find(|entry| entry.kind == *kind);
    let host =
        if addresses.is_empty() { node_name } else { &preferred.iter().find_map(of_type)?.address };
    let port = port.and_then(|port| u16::try_from(port).ok());
    Some(Endpoint {
        host: host.to_owned(),
        port: port.filter(|port| *port > 0).unwrap_or(DEFAULT_PORT),
        is_fallback: addresses.is_empty(),
    })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = crate::text::printable(&self.host);
        if host.contains(':') {
            write!(f, "[{host}]:{}", self.port)
        } else {
            write!(f, "{host}:{}", self.port)
        }
    }
}

const DEFAULT_PORT: u16 = 10250;
