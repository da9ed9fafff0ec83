//! Which proxy, if any, leads to the API server. The rules are Go's, as client-go applies them.

use std::net::IpAddr;

use hyper::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

use super::url::{host, port};
use crate::Error;

#[derive(Clone)]
pub(super) struct Proxy {
    pub(super) protocol: Protocol,
    /// With its port, and without its login.
    pub(super) address: Uri,
    /// The user and the password.
    pub(super) login: Option<(String, Zeroizing<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protocol {
    Http,
    Https,
    Socks5,
}

/// The kubeconfig's `proxy-url`, which always applies, or else the environment's.
pub(super) fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>, Error> {
    if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
        return parse(url).map(Some).ok_or_else(|| unusable("proxy-url"));
    }
    // Upper case comes first, an empty value counts as none, and ALL_PROXY is not read.
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_ascii_lowercase()];
        spellings.iter().filter_map(|name| environment(name)).find(|value| !value.is_empty())
    };
    let name = if server.scheme_str() == Some("https") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some(url) = variable(name) else {
        return Ok(None);
    };
    if is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) {
        return Ok(None);
    }
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    parse(&url).map(Some).ok_or_else(|| unusable(name))
}

fn parse(url: &str) -> Option<Proxy> {
    let url = url.parse::<Uri>().ok()?;
    let (protocol, usual_port) = match url.scheme_str()?.to_ascii_lowercase().as_str() {
        "http" => (Protocol::Http, 80),
        "https" => (Protocol::Https, 443),
        "socks5" | "socks5h" => (Protocol::Socks5, 1080),
        _ => return None,
    };
    let login = url.authority()?.as_str().rsplit_once('@').map(|(login, _)| {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let unescape = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        (unescape(user), Zeroizing::new(unescape(password)))
    });
    let scheme = if protocol == Protocol::Https { "https" } else { "http" };
    let address = format!("{scheme}://{}:{}", url.host()?, url.port_u16().unwrap_or(usual_port));
    Some(Proxy { protocol, address: address.parse().ok()?, login })
}

/// Whether the server is on this host, or is named in `NO_PROXY`.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let ip = host(server).parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
    if host(server) == "localhost" || ip.is_some_and(|ip| ip.is_loopback()) {
        return true;
    }
    let (name, no_proxy) = (host(server).to_ascii_lowercase(), no_proxy.to_ascii_lowercase());
    no_proxy.split(',').map(str::trim).any(|entry| {
        if entry == "*" {
            return true;
        }
        if let Ok(range) = entry.parse::<IpNet>() {
            return ip.is_some_and(|ip| range.contains(&ip));
        }
        let (entry_host, entry_port) = split_port(entry);
        let has_host = match ip {
            Some(ip) => entry_host.parse().is_ok_and(|named: IpAddr| named.to_canonical() == ip),
            None => is_in_domain(&name, entry_host),
        };
        has_host && (entry_port.is_empty() || entry_port == port(server).to_string())
    })
}

/// The port is empty if there is none. IPv6 has one only after brackets.
fn split_port(entry: &str) -> (&str, &str) {
    let bracketed = entry.strip_prefix('[').and_then(|rest| rest.split_once("]:"));
    let plain = entry.split_once(':').filter(|(_, port)| !port.contains(':'));
    bracketed.or(plain).unwrap_or((entry, ""))
}

/// `example.com` stands for itself and the names below it. `.example.com` and `*.example.com`
/// stand only for those below it.
fn is_in_domain(name: &str, entry: &str) -> bool {
    match entry.strip_prefix("*.").or_else(|| entry.strip_prefix('.')) {
        Some(domain) => name.ends_with(&format!(".{domain}")),
        None => !entry.is_empty() && (name == entry || name.ends_with(&format!(".{entry}"))),
    }
}

/// The value is not shown, as a URL can hold a password.
fn unusable(setting: &str) -> Error {
    Error::invalid(format!("{setting} is not an http://, https:// or socks5:// URL; correct it"))
}
