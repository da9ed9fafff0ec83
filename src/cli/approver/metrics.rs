//! The approver's metrics.

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

use crate::cli::policy::RulingReason;

pub(super) struct ApproverMetrics {
    verdicts: IntCounterVec,
    pub(super) skipped: IntCounter,
}

/// The gauges, which are read at the time of a scrape.
struct Gauges<F> {
    ready: IntGauge,
    waiting: IntGauge,
    read: F,
}

impl ApproverMetrics {
    /// `read_gauges` says whether the approver is ready, and how many requests wait.
    pub(super) fn register(
        registry: &Registry,
        read_gauges: impl Fn() -> (bool, usize) + Send + Sync + 'static,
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
        let gauges = Gauges {
            ready: IntGauge::new(
                "kubelet_certs_approver_ready",
                "1 if the approver is in step with the API server and its evidence.",
            )?,
            waiting: IntGauge::new(
                "kubelet_certs_approver_waiting_requests",
                "Requests whose verdict is to wait.",
            )?,
            read: read_gauges,
        };
        for reason in RulingReason::ALL {
            metrics.verdicts(*reason);
        }
        registry.register(Box::new(metrics.verdicts.clone()))?;
        registry.register(Box::new(metrics.skipped.clone()))?;
        registry.register(Box::new(gauges))?;
        registry.register(Box::new(crate::metrics::build_info()?))?;
        Ok(metrics)
    }

    pub(super) fn verdicts(&self, reason: RulingReason) -> IntCounter {
        self.verdicts.with_label_values(&[reason.decision().as_str(), reason.as_str()])
    }
}

impl<F: Fn() -> (bool, usize) + Send + Sync> Collector for Gauges<F> {
    fn desc(&self) -> Vec<&Desc> {
        [self.ready.desc(), self.waiting.desc()].concat()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (is_ready, waiting) = (self.read)();
        self.ready.set(is_ready.into());
        self.waiting.set(waiting as i64);
        [self.ready.collect(), self.waiting.collect()].concat()
    }
}
