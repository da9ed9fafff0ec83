//! What the test suites and the benchmarks share.

// Each suite uses its own part of this.
#![allow(dead_code)]

pub mod pki;
#[cfg(feature = "cli")]
pub mod process;
pub mod tls;

use std::path::Path;
use std::time::{Duration, Instant};

use kubelet_certs::Certificate;
use serde::de::DeserializeOwned;

pub const CURRENT: &str = "kubelet-server-current.pem";

/// The cases in a file under `fixtures/`.
pub fn fixture<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name);
    let cases = serde_json::from_slice::<Vec<T>>(&std::fs::read(path).unwrap()).unwrap();
    assert!(!cases.is_empty(), "{name} has no cases");
    cases
}

/// Waits for another process to get somewhere. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually<T>(what: &str, mut reached: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = reached() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(200)),
        );
    }
}

/// The certificate behind a folder's current link.
pub fn stored(folder: &Path) -> Option<Certificate> {
    Certificate::from_pem(&std::fs::read_to_string(folder.join(CURRENT)).ok()?).ok()
}

/// A kubeconfig with no CA and no user.
pub fn anonymous_kubeconfig(server: std::net::SocketAddr) -> String {
    format!(
        "current-context: a\ncontexts: [{{name: a, context: {{cluster: a}}}}]\n\
         clusters: [{{name: a, cluster: {{server: 'https://{server}'}}}}]"
    )
}

pub fn file_names(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut names =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect::<Vec<_>>();
    names.sort();
    names
}

/// The value of one series, such as `up{job="a"}`, in Prometheus's text format.
pub fn sample(exposition: &str, series: &str) -> Option<f64> {
    exposition.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
