//! The monitor's metrics. They are made anew at each scrape, so a Node's series go when it does.

use std::collections::HashMap;

use prometheus::Registry;
use prometheus::core::{Collector, Desc};
use prometheus::proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::controller::{NodeView, View};
use crate::cli::diagnosis::{Answer, Verification};
use crate::clock;

pub(super) fn register(
    registry: &Registry,
    view: impl Fn() -> View + Send + Sync + 'static,
) -> prometheus::Result<()> {
    let describe = |Family { name, help, labels, .. }: &Family| {
        let labels = labels.iter().map(ToString::to_string).collect();
        Desc::new(name.to_string(), help.to_string(), labels, HashMap::new())
    };
    let descriptions = FAMILIES.iter().map(describe).collect::<Result<_, _>>()?;
    registry.register(Box::new(Gauges { descriptions, view }))?;
    registry.register(Box::new(crate::metrics::build_info()?))
}

/// One gauge.
struct Family {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    series: fn(&View) -> Vec<Series<'_>>,
}

/// The values of a family's labels, and the gauge's own.
struct Series<'a>(Vec<&'a str>, f64);

const FAMILIES: [Family; 7] = [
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

struct Gauges<F> {
    descriptions: Vec<Desc>,
    view: F,
}

impl<F: Fn() -> View + Send + Sync> Collector for Gauges<F> {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let view = (self.view)();
        FAMILIES.iter().map(|family| family.collect(&view)).collect()
    }
}

impl Family {
    fn collect(&self, view: &View) -> MetricFamily {
        let label = |(name, value): (&&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_string());
            pair.set_value(value.to_owned());
            pair
        };
        let metric = |Series(labels, value)| {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            let mut metric = Metric::from_gauge(gauge);
            metric.set_label(self.labels.iter().zip(labels).map(label).collect());
            metric
        };
        let mut family = MetricFamily::default();
        family.set_name(self.name.to_owned());
        family.set_help(self.help.to_owned());
        family.set_field_type(MetricType::GAUGE);
        family.set_metric((self.series)(view).into_iter().map(metric).collect());
        family
    }
}
