//! The monitor's metrics.

use prometheus::Registry;

use super::controller::{NodeView, View};
use crate::cli::diagnosis::{Answer, Verification};
use crate::cli::gauges::{self, CertificateView, Family, Series};
use crate::cli::view::CaProgress;
use crate::clock;

pub(super) fn register(
    registry: &Registry,
    view: impl Fn() -> View + Send + Sync + 'static,
    certificates: impl Fn() -> CertificateView + Send + Sync + 'static,
) -> prometheus::Result<()> {
    gauges::register(registry, &FAMILIES, view)?;
    gauges::register(registry, &gauges::CERTIFICATES, certificates)?;
    registry.register(Box::new(crate::metrics::build_info()?))
}

const FAMILIES: [Family<View>; 10] = [
    Family {
        name: "kubelet_certs_node_state",
        help: "1 for the node's reason.",
        labels: &["node", "reason"],
        series: |view| {
            view.nodes.iter().map(|it| Series(vec![&it.name, it.reason.as_str()], 1.0)).collect()
        },
    },
    Family {
        name: "kubelet_certs_node_expiry_timestamp_seconds",
        help: "When the certificate that the node serves expires.",
        labels: &["node"],
        series: |view| by_node(view, |it| Some(clock::to_unix(it.validity?.1).as_secs_f64())),
    },
    Family {
        name: "kubelet_certs_node_not_before_timestamp_seconds",
        help: "When the certificate that the node serves became valid.",
        labels: &["node"],
        series: |view| by_node(view, |it| Some(clock::to_unix(it.validity?.0).as_secs_f64())),
    },
    Family {
        name: "kubelet_certs_node_down",
        help: "1 for a node whose kubelet has stopped reporting.",
        labels: &["node"],
        series: |view| by_node(view, |it| it.is_down.then_some(1.0)),
    },
    Family {
        name: "kubelet_certs_verification_enabled",
        help: "1 if every API server verifies kubelets, and 0 if one does not.",
        labels: &[],
        series: |view| match view.verification.as_ref().map(|it| it.enabled) {
            Some(Answer::Yes) => vec![Series(Vec::new(), 1.0)],
            Some(Answer::No) => vec![Series(Vec::new(), 0.0)],
            Some(Answer::Unknown) | None => Vec::new(),
        },
    },
    Family {
        name: "kubelet_certs_verification_findings",
        help: "How many findings of this kind keep verification from being on or staying on.",
        labels: &["id"],
        series: |view| view.verification.as_ref().map(findings).unwrap_or_default(),
    },
    Family {
        name: "kubelet_certs_nodes_without_approver",
        help: "How many nodes renew through requests, while no approver is known to run.",
        labels: &[],
        series: |view| {
            let count = view.verification.as_ref().and_then(|it| it.nodes_without_approver);
            count.map(|count| Series(Vec::new(), count as f64)).into_iter().collect()
        },
    },
    Family {
        name: "kubelet_certs_log_probe_state",
        help: "1 for what came of having the API server read a pod's log.",
        labels: &["reason"],
        series: |view| view.log_probe.iter().map(|it| Series(vec![it.as_str()], 1.0)).collect(),
    },
    Family {
        name: "kubelet_certs_ca_change_timestamp_seconds",
        help: "While a change of CA is under way, when its latest stage was begun or completed.",
        labels: &["stage", "state"],
        series: |view| {
            let series = |it: &CaProgress| {
                let state = if it.is_complete { "complete" } else { "begun" };
                Series(vec![it.stage.as_str(), state], it.since as f64)
            };
            view.ca_change.iter().map(series).collect()
        },
    },
    Family {
        name: "kubelet_certs_monitor_ready",
        help: "1 if the monitor reaches the API server and some node, and can keep its gate.",
        labels: &[],
        series: |view| vec![Series(Vec::new(), view.is_ready.into())],
    },
];

fn by_node(view: &View, value: fn(&NodeView) -> Option<f64>) -> Vec<Series<'_>> {
    view.nodes.iter().filter_map(|node| Some(Series(vec![&node.name], value(node)?))).collect()
}

/// A kind that could not be looked into has no series, since 0 would say that all is well.
fn findings(verification: &Verification) -> Vec<Series<'_>> {
    let series = |id| {
        let gaps = || verification.gaps.iter().filter(|gap| gap.id == id);
        gaps().all(|gap| gap.is_certain).then(|| Series(vec![id], gaps().count() as f64))
    };
    Verification::IDS.into_iter().filter_map(series).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generated::{assert_metric_rows, metric_row};

    #[test]
    fn the_docs_have_the_monitors_metrics() {
        assert_metric_rows("monitor", &rows(&FAMILIES));
        assert_metric_rows("certificates", &rows(&gauges::CERTIFICATES));
    }

    fn rows<View>(families: &[Family<View>]) -> String {
        families.iter().map(|it| metric_row(it.name, "gauge", it.labels, it.help)).collect()
    }
}
