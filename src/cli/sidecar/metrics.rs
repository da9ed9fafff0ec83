//! The metrics of `--on-change` and `--kubelet-addr`.

use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry};

use crate::Reason;

pub(super) struct SidecarMetrics {
    runs: IntCounterVec,
    kubelet: IntGaugeVec,
}

impl SidecarMetrics {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let runs =
            Opts::new("kubelet_certs_on_change_runs_total", "Runs of the --on-change command.");
        let kubelet = Opts::new(
            "kubelet_certs_kubelet_state",
            "1 for what the last dial of the kubelet found.",
        );
        let metrics = Self {
            runs: IntCounterVec::new(runs, &["result"])?,
            kubelet: IntGaugeVec::new(kubelet, &["reason"])?,
        };
        for result in ["success", "failure"] {
            metrics.runs.with_label_values(&[result]);
        }
        registry.register(Box::new(metrics.runs.clone()))?;
        registry.register(Box::new(metrics.kubelet.clone()))?;
        Ok(metrics)
    }

    pub(super) fn count_run(&self, succeeded: bool) {
        self.runs.with_label_values(&[if succeeded { "success" } else { "failure" }]).inc();
    }

    pub(super) fn set_kubelet(&self, found: Reason) {
        for reason in
            [Reason::Ready, Reason::StaleCertificate, Reason::NoCertificate, Reason::Unreachable]
        {
            self.kubelet.with_label_values(&[reason.as_str()]).set((reason == found).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_have_the_sidecars_metrics() {
        let SidecarMetrics { runs, kubelet } = SidecarMetrics::register(&Registry::new()).unwrap();
        crate::generated::assert_metrics("sidecar", &[&runs, &kubelet]);
    }
}
