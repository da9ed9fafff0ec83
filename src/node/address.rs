//! One entry of a Node's `status.addresses`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::text::quoted;

/// One entry of a Node's `status.addresses`. It serializes as Kubernetes spells it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeAddress {
    /// What the address is.
    #[serde(rename = "type")]
    pub kind: AddressType,
    /// The address as the Node has it. The API server does not validate it.
    #[serde(default)]
    pub address: String,
}

impl NodeAddress {
    /// An address of this type.
    pub fn new(kind: AddressType, address: impl Into<String>) -> Self {
        let address = address.into();
        Self { kind, address }
    }

    /// The IP that this entry stands for. IP-like text under a DNS type is a name.
    pub(crate) fn ip(&self) -> Option<IpAddr> {
        use AddressType::{ExternalIP, Hostname, InternalIP};
        matches!(self.kind, Hostname | InternalIP | ExternalIP)
            .then(|| parse_ip(&self.address))
            .flatten()
    }
}

/// The type of a [`NodeAddress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AddressType {
    /// The host's name, which may be an IP and need not resolve.
    Hostname,
    /// An IP that is reachable inside the cluster.
    InternalIP,
    /// An IP that is reachable from outside the cluster.
    ExternalIP,
    /// A name that resolves inside the cluster.
    InternalDNS,
    /// A name that resolves outside the cluster.
    ExternalDNS,
    /// A type that Kubernetes does not define. Certificates never name it.
    #[serde(other)]
    Other,
}

impl AddressType {
    /// The API server's default for `--kubelet-preferred-address-types`.
    pub const DEFAULT_PREFERENCE: &'static [Self] =
        &[Self::Hostname, Self::InternalDNS, Self::InternalIP, Self::ExternalDNS, Self::ExternalIP];

    /// The type as Kubernetes spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hostname => "Hostname",
            Self::InternalIP => "InternalIP",
            Self::ExternalIP => "ExternalIP",
            Self::InternalDNS => "InternalDNS",
            Self::ExternalDNS => "ExternalDNS",
            Self::Other => "Other",
        }
    }
}

impl fmt::Display for AddressType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for AddressType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut known = Self::DEFAULT_PREFERENCE.iter().copied();
        known.find(|kind| kind.as_str().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let known = crate::text::list(Self::DEFAULT_PREFERENCE);
            Error::invalid(format!("unknown address type {}; use {known}", quoted(text)))
        })
    }
}

/// Parses an IP as Kubernetes does: leading zeros are decimal, and an IPv4-mapped address is IPv4.
pub(crate) fn parse_ip(text: &str) -> Option<IpAddr> {
    let Some((head, last)) = text.rsplit_once(':') else {
        return parse_ipv4(text).map(IpAddr::V4);
    };
    let ip = match parse_ipv4(last) {
        Some(embedded) => format!("{head}:{embedded}").parse::<Ipv6Addr>(),
        None => text.parse(),
    };
    Some(ip.ok()?.to_canonical())
}

fn parse_ipv4(text: &str) -> Option<Ipv4Addr> {
    let mut fields = text.split('.');
    let mut octets = [0; 4];
    for octet in &mut octets {
        // `parse` alone would take a sign.
        let digits = fields.next().filter(|field| !field.starts_with('+'))?;
        *octet = digits.parse().ok()?;
    }
    fields.next().is_none().then(|| octets.into())
}

/// Trims and lower-cases a node's name as the kubelet does, and checks that a Node can have it.
pub(crate) fn node_name(text: &str) -> Result<String, Error> {
    let name = text.trim().to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    if name.len() <= 253 && name.split('.').all(is_label) {
        Ok(name)
    } else {
        Err(Error::invalid(format!(
            "{} is not a node name; use up to 253 letters, digits, hyphens and dots, as \
             `kubectl get nodes` shows it",
            quoted(text)
        )))
    }
}
