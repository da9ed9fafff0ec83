//! The flags and value grammars that several commands share.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use ipnet::IpNet;

use crate::cluster::Source;
use crate::{Error, FeatureGates};

pub(super) const CERT_DIR: &str = "/var/lib/kubelet/pki";
pub(super) const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";

#[derive(Args, Clone)]
pub(crate) struct ClusterFlags {
    /// The credentials [default: as kubectl finds them, else the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    pub(super) context: Option<String>,
}

impl ClusterFlags {
    pub(super) fn source(self) -> Source {
        kubeconfig_like_kubectl(self.kubeconfig, self.context)
    }
}

#[derive(Args)]
pub(super) struct GateFlags {
    /// Feature gates, as the kubelet writes them: AllowDNSOnlyNodeCSR=true|false (default false)
    #[arg(long, value_name = "NAME=BOOL,...", value_parser = gates)]
    feature_gates: Vec<String>,
}

impl GateFlags {
    /// Repeated flags add up, as the kubelet's do.
    pub(super) fn gates(&self) -> Result<FeatureGates, Error> {
        self.feature_gates.join(",").parse()
    }
}

/// `--kubeconfig`, else the files in `KUBECONFIG`.
pub(super) fn kubeconfig(flag: Option<PathBuf>, context: Option<String>) -> Option<Source> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let paths = match flag {
        Some(path) => vec![path],
        None => {
            std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect()
        }
    };
    (!paths.is_empty()).then_some(Source::Files(paths, context))
}

/// As kubectl: `--kubeconfig`, `KUBECONFIG`, `~/.kube/config`, and in a pod its ServiceAccount.
pub(super) fn kubeconfig_like_kubectl(flag: Option<PathBuf>, context: Option<String>) -> Source {
    let in_home = std::env::home_dir().unwrap_or_default().join(".kube/config");
    let is_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    if let Some(named) = kubeconfig(flag, context.clone()) {
        named
    } else if is_pod && !in_home.exists() {
        Source::InCluster
    } else {
        Source::Files(vec![in_home], context)
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, Error> {
    let malformed = || {
        Error::invalid("not a duration; write a number and a unit, such as 90s, 10m, 1h30m or 30d")
    };
    let too_long = || Error::invalid("that is over 68 years; give less");
    // humantime panics on some sums that overflow, so it is given one term at a time.
    let is_same_term = |a: &u8, b: &u8| !a.is_ascii_alphabetic() || b.is_ascii_alphabetic();
    let mut total = None::<Duration>;
    for term in text.trim().as_bytes().chunk_by(is_same_term) {
        let term =
            humantime::parse_duration(&String::from_utf8_lossy(term)).map_err(|_| malformed())?;
        total = Some(total.unwrap_or_default().checked_add(term).ok_or_else(too_long)?);
    }
    let total = total.ok_or_else(malformed)?;
    if total.as_secs() > i32::MAX as u64 {
        return Err(too_long());
    }
    Ok(total)
}

/// `HOST:PORT`, with IPv6 in brackets. The host may be empty.
pub(super) fn host_and_port(text: &str) -> Result<(String, u16), Error> {
    let parts = text.trim().rsplit_once(':').and_then(|(host, port)| {
        let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let host = bracketed.or(Some(host).filter(|host| !host.contains([':', '/', ' '])))?;
        Some((host.to_owned(), port.parse().ok()?))
    });
    parts.ok_or_else(|| Error::invalid("not HOST:PORT; write it as 127.0.0.1:10250 or [::1]:10250"))
}

/// A group's number, or its name in `/etc/group`.
pub(super) fn group(text: &str) -> Result<u32, Error> {
    let by_name = || {
        let groups = std::fs::read_to_string("/etc/group").ok()?;
        let entry =
            groups.lines().find_map(|line| line.strip_prefix(text.trim())?.strip_prefix(':'))?;
        entry.split(':').nth(1)?.parse().ok()
    };
    let group = text.trim().parse().ok().or_else(by_name);
    group.ok_or_else(|| Error::invalid("there is no such group in /etc/group; give its number"))
}

fn gates(text: &str) -> Result<String, Error> {
    text.parse::<FeatureGates>().map(|_| text.to_owned())
}

/// A range, or one address. An IPv4-mapped range means the IPv4 one, as addresses do.
pub(super) fn cidr(text: &str) -> Result<IpNet, Error> {
    let bare = text.trim().replace(['[', ']'], "");
    let range = bare.parse::<IpNet>().or_else(|_| bare.parse::<IpAddr>().map(IpNet::from));
    let range = range
        .map_err(|_| Error::invalid("not a range; write it as 10.0.0.0/8 or 2001:db8::/32"))?
        .trunc();
    let mapped = match range {
        IpNet::V6(v6) => v6.addr().to_ipv4_mapped().zip(v6.prefix_len().checked_sub(96)),
        IpNet::V4(_) => None,
    };
    Ok(mapped.and_then(|(ip, length)| IpNet::new(ip.into(), length).ok()).unwrap_or(range))
}

#[cfg(test)]
mod tests {
    mod reference;

    use super::*;

    #[test]
    fn values_parse_as_people_write_them() {
        let range = |text| cidr(text).map(|it| it.to_string()).ok();
        let socket = |text| host_and_port(text).map(|(host, port)| format!("{host} {port}")).ok();
        let seconds = |text| duration(text).map(|it| it.as_secs().to_string()).ok();
        for (name, parsed, expected) in [
            ("a range with spaces", range(" 10.0.0.0/8 "), Some("10.0.0.0/8")),
            ("a range with host bits", range("10.1.2.3/8"), Some("10.0.0.0/8")),
            ("one address", range("[2001:DB8::1]"), Some("2001:db8::1/128")),
            ("a mapped range", range("::ffff:10.0.0.0/104"), Some("10.0.0.0/8")),
            ("a prefix that is too long", range("10.0.0.0/33"), None),
            ("IPv6 and a port", socket(" [::1]:80"), Some("::1 80")),
            ("only a port", socket(":80"), Some(" 80")),
            ("IPv6 with no brackets", socket("::1:80"), None),
            ("a URL", socket("http://a:80"), None),
            ("no port", socket("localhost"), None),
            ("Go's duration", seconds("1h30m0s"), Some("5400")),
            ("a fraction", seconds("1.5h"), Some("5400")),
            ("days", seconds(" 30d "), Some("2592000")),
            ("no unit", seconds("90"), None),
            ("negative", seconds("-1s"), None),
            ("spaces within", seconds("1 hour 30 min"), Some("5400")),
            ("zero", seconds("0"), Some("0")),
            ("nothing", seconds(" "), None),
            ("a carry past the largest number", seconds("18446744073709551615s 1000ms"), None),
            ("the same, run together", seconds("18446744073709551615s1000000000ns"), None),
            ("the same, by fractions", seconds("18446744073709551615.5s 0.5s"), None),
            ("for ever", seconds("9999999999y"), None),
        ] {
            assert_eq!(parsed.as_deref(), expected, "{name}");
        }
    }
}
