//! The approver's metrics.

use prometheus::{IntCounter, IntCounterVec, Opts, PullingGauge, Registry};

use crate::cli::policy::RulingReason;

pub(super) struct ApproverMetrics {
    verdicts: IntCounterVec,
    pub(super) skipped: IntCounter,
}

impl ApproverMetrics {
    /// The two functions are called at each scrape.
    pub(super) fn register(
        registry: &Registry,
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
        count_waiting: impl Fn() -> usize + Send + Sync + 'static,
    ) -> prometheus::Result<Self> {
        let verdicts =
            Opts::new("kubelet_certs_approver_verdicts_total", "Verdicts, by verdict and reason.");
        let metrics = Self {
            verdicts: IntCounterVec::new(verdicts, &["verdict", "reason"])?,
            skipped: IntCounter::new(
                "kubelet_certs_approver_skipped_requests_total",
                "Requests left with no verdict, as their requester has submitted too many.",
            )?,
        };
        let ready = PullingGauge::new(
            "kubelet_certs_approver_ready",
            "1 if the approver is in step with the API server and its evidence.",
            Box::new(move || is_ready().into()),
        )?;
        let waiting = PullingGauge::new(
            "kubelet_certs_approver_waiting_requests",
            "Requests whose verdict is to wait.",
            Box::new(move || count_waiting() as f64),
        )?;
        for reason in RulingReason::ALL {
            metrics.verdicts(*reason);
        }
        registry.register(Box::new(metrics.verdicts.clone()))?;
        registry.register(Box::new(metrics.skipped.clone()))?;
        registry.register(Box::new(ready))?;
        registry.register(Box::new(waiting))?;
        registry.register(Box::new(crate::metrics::build_info()?))?;
        Ok(metrics)
    }

    pub(super) fn verdicts(&self, reason: RulingReason) -> IntCounter {
        self.verdicts.with_label_values(&[reason.decision().as_str(), reason.as_str()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generated::{assert_metric_rows, metric_row};

    #[test]
    fn the_docs_have_the_approvers_metrics() {
        let registry = Registry::new();
        ApproverMetrics::register(&registry, || true, || 0).unwrap();
        let mut families = registry.gather();
        families.retain(|it| it.name() != "kubelet_certs_build_info");
        let rows = families.iter().map(|family| {
            let labels = family.get_metric()[0].get_label().iter().map(|it| it.name());
            let kind = format!("{:?}", family.get_field_type()).to_lowercase();
            metric_row(family.name(), &kind, &labels.collect::<Vec<_>>(), family.help())
        });
        assert_metric_rows("approver", &rows.collect::<String>());
    }
}
