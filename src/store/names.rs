//! The names that are ours in a folder that we share with the kubelet.

use std::time::SystemTime;

pub(crate) const CURRENT: &str = "kubelet-server-current.pem";
pub(crate) const PREVIOUS: &str = "kubelet-server-previous.pem";
/// The link that is about to become the current one. The kubelet stages it under this name too.
pub(crate) const UPDATED: &str = "kubelet-server-updated.pem";
pub(crate) const PENDING: &str = "kubelet-server-pending.pem";
pub(crate) const REFUSAL: &str = "kubelet-server-refusal.json";
pub(crate) const STATE: &str = "kubelet-server-state.json";
pub(crate) const SPLIT_CERTIFICATE: &str = "kubelet-server-cert.pem";
pub(crate) const SPLIT_KEY: &str = "kubelet-server-key.pem";
pub(crate) const CA_PAIR: &str = "kubelet-server-ca.pem";
pub(crate) const CA: &str = "ca.crt";
/// Where a file is written before it gets its name.
pub(crate) const SCRATCH: &str = "kubelet-server-scratch.tmp";

/// The kubelet's name for a pair stored at `time`, with a suffix after the first in one second.
pub(super) fn dated(time: SystemTime, repeat: u32) -> String {
    let date = crate::text::time(time).replace(['T', ':'], "-").replace('Z', "");
    match repeat {
        0 => format!("{PREFIX}{date}.pem"),
        _ => format!("{PREFIX}{date}_{repeat:03}.pem"),
    }
}

pub(super) fn is_dated(name: &str) -> bool {
    let date = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(".pem"));
    date.is_some_and(|date| date.starts_with(|c: char| c.is_ascii_digit()))
}

const PREFIX: &str = "kubelet-server-";
