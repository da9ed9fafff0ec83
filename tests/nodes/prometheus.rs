//! A real Prometheus, with the rules that we ship.

use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{outside, run, succeed, until, until_within};

/// It is stopped when this is dropped.
pub struct Prometheus {
    child: Child,
    _folder: TempDir,
}

pub const ADDRESS: &str = "127.0.0.1:9090";
/// The rules give a new node five minutes.
const PATIENCE: Duration = Duration::from_mins(10);

impl Prometheus {
    /// With the scrape job that we ship. It reaches only pods on the hosts' network.
    pub fn start() -> Self {
        let (job, rules) =
            (include_str!("../../metrics/scrape.yaml"), include_str!("../../metrics/rules.yaml"));
        Self::with(&format!("{job}rule_files: [kubelet-certs-rules.yaml]"), rules)
    }

    /// With these settings, and these rules in `kubelet-certs-rules.yaml` beside them.
    pub fn with(settings: &str, rules: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("kubelet-certs-rules.yaml"), rules).unwrap();
        let mut configuration: Value = serde_saphyr::from_str(settings).unwrap();
        configuration["global"] = json!({ "scrape_interval": "5s", "evaluation_interval": "5s" });
        let kubeconfig = succeed(&mut outside("printenv KUBECONFIG"));
        configuration["scrape_configs"][0]["kubernetes_sd_configs"][0]["kubeconfig_file"] =
            json!(kubeconfig.trim());
        std::fs::write(folder.path().join("config"), configuration.to_string()).unwrap();
        let words = format!(
            "prometheus --config.file {0}/config --storage.tsdb.path {0}/data \
             --web.listen-address {ADDRESS}",
            folder.path().display()
        );
        let child = outside(&words).stderr(Stdio::null()).spawn().unwrap();
        let prometheus = Self { child, _folder: folder };
        until("Prometheus has seen verification on", || {
            prometheus.query("kubelet_certs_verification_enabled == 1").len() == 1
        });
        prometheus
    }

    /// Waits until exactly these alerts fire, and fails if any other does meanwhile. Each is its
    /// name, and then its role, node and reason if it has them.
    #[track_caller]
    pub fn await_alerts(&self, expected: &[&str]) {
        let before = self.alerts();
        until_within(PATIENCE, &format!("the alerts are {expected:?}"), || {
            let alerts = self.alerts();
            let is_foreseen = |it: &String| expected.contains(&it.as_str()) || before.contains(it);
            assert!(alerts.iter().all(is_foreseen), "{alerts:?}");
            alerts == expected
        });
    }

    /// Waits until these alerts fire, beside any others.
    #[track_caller]
    pub fn await_among_alerts(&self, expected: &[&str]) {
        until_within(PATIENCE, &format!("the alerts include {expected:?}"), || {
            let alerts = self.alerts();
            expected.iter().all(|it| alerts.iter().any(|alert| alert == it))
        });
    }

    pub fn alerts(&self) -> Vec<String> {
        let describe = |alert: &Value| {
            let labels =
                ["alertname", "role", "node", "reason"].map(|it| alert["metric"][it].as_str());
            labels.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        let mut alerts: Vec<_> =
            self.query(r#"ALERTS{alertstate="firing"}"#).iter().map(describe).collect();
        alerts.sort();
        alerts
    }

    /// Waits for a Prometheus that is still starting.
    pub fn query(&self, expression: &str) -> Vec<Value> {
        let output = run(&mut outside(&format!(
            "curl --silent --fail --retry 8 --retry-all-errors http://{ADDRESS}/api/v1/query \
             --data-urlencode 'query={expression}'"
        )));
        let answer: Value =
            serde_json::from_slice(&output.stdout).expect("is Prometheus installed?");
        answer["data"]["result"].as_array().unwrap().clone()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
