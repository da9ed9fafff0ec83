//! The approver's metrics.

use prometheus::{IntCounterVec, IntGauge, Opts, Registry};

use super::verdict::VerdictReason;

pub(super) struct ApproverMetrics {
    verdicts: IntCounterVec,
    pub(super) waiting: IntGauge,
    pub(super) ready: IntGauge,
}

impl ApproverMetrics {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let verdicts =
            Opts::new("kubelet_certs_approver_verdicts_total", "Verdicts, by verdict and reason.");
        let metrics = Self {
            verdicts: IntCounterVec::new(verdicts, &["verdict", "reason"])?,
            waiting: IntGauge::new(
                "kubelet_certs_approver_waiting_requests",
                "Requests whose verdict is to wait.",
            )?,
            ready: IntGauge::new(
                "kubelet_certs_approver_ready",
                "1 if the approver is in step with the API server.",
            )?,
        };
        for reason in VerdictReason::ALL {
            metrics.verdicts(*reason);
        }
        registry.register(Box::new(metrics.verdicts.clone()))?;
        registry.register(Box::new(metrics.waiting.clone()))?;
        registry.register(Box::new(metrics.ready.clone()))?;
        registry.register(Box::new(crate::metrics::build_info()?))?;
        Ok(metrics)
    }

    pub(super) fn verdicts(&self, reason: VerdictReason) -> prometheus::IntCounter {
        self.verdicts.with_label_values(&[reason.decision().as_str(), reason.as_str()])
    }
}
