//! Subject alternative names, and how Go matches them: the real clients are written in Go.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;

use serde::{Serialize, Serializer};
use x509_parser::extensions::GeneralName;

/// A name in a request or a certificate. It displays as `DNS:node-a` or `IP:192.0.2.10`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Name {
    /// A DNS name, as it was spelled.
    Dns(String),
    /// An IP address.
    Ip(IpAddr),
}

impl Name {
    /// Whether Go's `crypto/x509` accepts this name for a client that dials `host`.
    ///
    /// An IP, with or without brackets, matches IP names only. Other hosts are compared without
    /// regard to case or to their own trailing dot, and `*` stands for one whole leftmost label.
    pub fn matches(&self, host: &str) -> bool {
        let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        match (self, bare.unwrap_or(host).parse::<IpAddr>()) {
            (Self::Ip(ip), Ok(dialled)) => ip.to_canonical() == dialled.to_canonical(),
            (Self::Dns(pattern), Err(_)) => matches_dns(pattern, host),
            _ => false,
        }
    }

    /// One spelling for each meaning: lower case, and no trailing dot.
    pub(crate) fn canonical(&self) -> Self {
        match self {
            Self::Dns(name) => {
                Self::Dns(name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase())
            }
            Self::Ip(ip) => Self::Ip(ip.to_canonical()),
        }
    }

    pub(crate) fn is_ip(&self) -> bool {
        matches!(self, Self::Ip(_))
    }

    /// `None` for any other kind of name, and for an IP of a length that no IP has.
    pub(crate) fn from_x509(name: &GeneralName<'_>) -> Option<Self> {
        match *name {
            GeneralName::DNSName(name) => Some(Self::Dns(name.to_owned())),
            GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
                .map(|ip| Self::Ip(ip.to_canonical()))
                .ok(),
            _ => None,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => write!(f, "DNS:{}", crate::text::printable(name)),
            Self::Ip(ip) => write!(f, "IP:{ip}"),
        }
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The `wanted` names that are not among `held`, in linear time. Wildcards are not expanded.
pub(crate) fn uncovered<'a>(wanted: &'a [Name], held: &[Name]) -> Vec<&'a Name> {
    let lower = |name: &Name| match name {
        Name::Dns(name) => Name::Dns(name.to_ascii_lowercase()),
        other => other.clone(),
    };
    let held = held.iter().map(lower).collect::<HashSet<_>>();
    let is_held = |name: &Name| held.contains(&lower(name)) || held.contains(&name.canonical());
    wanted.iter().filter(|name| !is_held(name)).collect()
}

/// Go's test: non-empty labels of letters, digits, underscores and hyphens that do not lead.
pub(crate) fn is_well_formed(name: &str) -> bool {
    name.split('.').all(|label| {
        let allowed = |c: u8| c.is_ascii_alphanumeric() || c == b'-' || c == b'_';
        !label.is_empty() && !label.starts_with('-') && label.bytes().all(allowed)
    })
}

fn matches_dns(pattern: &str, host: &str) -> bool {
    let undotted = host.strip_suffix('.').unwrap_or(host);
    let below_wildcard = pattern.strip_prefix("*.");
    if !is_well_formed(undotted) || !is_well_formed(below_wildcard.unwrap_or(pattern)) {
        return !undotted.is_empty() && pattern.eq_ignore_ascii_case(host);
    }
    match (below_wildcard, undotted.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest),
        (Some(_), None) => false,
        (None, _) => pattern.eq_ignore_ascii_case(undotted),
    }
}
