//! The manager's Prometheus metrics. `metrics/README.md` is their reference.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
};

use crate::{Error, ErrorKind, Reason, clock};

/// The metrics of any number of managers. Clones share them.
///
/// Counters add up over all the managers that there have been. Gauges describe those whose tasks
/// are alive, and show the one that is worst off.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    /// One for each kind of certificate whose metrics are registered.
    recorders: Arc<Mutex<Vec<Recorder>>>,
}

impl Metrics {
    /// Registers the metrics in `registry`. Call it once for a registry, and share the result.
    ///
    /// The two metrics of the client certificate follow when its first manager is built, so a host
    /// that gets that certificate elsewhere may use their names itself.
    pub fn register(registry: &Registry) -> Result<Self, Error> {
        let metrics = Self { registry: registry.clone(), recorders: Arc::default() };
        metrics.recorder(MetricNames::SERVING)?;
        Ok(metrics)
    }

    /// The metrics in prometheus's default registry, which are registered by the first call.
    pub fn global() -> Result<Self, Error> {
        static GLOBAL: OnceLock<Result<Metrics, Error>> = OnceLock::new();
        GLOBAL.get_or_init(|| Self::register(prometheus::default_registry())).clone()
    }

    /// The metrics by these names, which are registered by the first call.
    pub(crate) fn recorder(&self, names: &'static MetricNames) -> Result<Recorder, Error> {
        let mut recorders = self.recorders.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(recorder) = recorders.iter().find(|recorder| recorder.0.names == names) {
            return Ok(recorder.clone());
        }
        let recorder = Recorder(Arc::new(Shared::new(names).map_err(already_registered)?));
        self.registry.register(Box::new(recorder.clone())).map_err(already_registered)?;
        recorders.push(recorder.clone());
        Ok(recorder)
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

/// The kubelet's names for the metrics of one kind of certificate.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MetricNames {
    /// The word for it in their help.
    kind: &'static str,
    renew_errors: &'static str,
    ttl: &'static str,
    rotation_age: Option<&'static str>,
    /// Whether it is the certificate that the `kubelet_certs_` metrics describe.
    has_details: bool,
}

impl MetricNames {
    pub(crate) const SERVING: &'static Self = &Self {
        kind: "serving",
        renew_errors: "kubelet_server_expiration_renew_errors",
        ttl: "kubelet_certificate_manager_server_ttl_seconds",
        rotation_age: Some("kubelet_certificate_manager_server_rotation_seconds"),
        has_details: true,
    };

    pub(crate) const CLIENT: &'static Self = &Self {
        kind: "client",
        renew_errors: "kubelet_certificate_manager_client_expiration_renew_errors",
        ttl: "kubelet_certificate_manager_client_ttl_seconds",
        rotation_age: None,
        has_details: false,
    };
}

/// Where the managers of one kind of certificate report.
#[derive(Clone)]
pub(crate) struct Recorder(Arc<Shared>);

impl Recorder {
    /// Includes a manager in the gauges, until `sample` gives `None`.
    pub(crate) fn report(&self, sample: impl Fn() -> Option<ManagerSample> + Send + 'static) {
        let mut managers = self.0.managers.lock().unwrap_or_else(PoisonError::into_inner);
        managers.retain(|sample| sample().is_some());
        managers.push(Box::new(sample));
    }

    pub(crate) fn count_request(&self) {
        if let Some(details) = &self.0.details {
            details.requests.inc();
        }
    }

    pub(crate) fn count_failure(&self, reason: Reason) {
        self.0.renew_errors.inc();
        if let Some(details) = &self.0.details {
            details.failures.with_label_values(&[reason.as_str()]).inc();
        }
    }

    pub(crate) fn observe_rotation(&self, age: Duration) {
        if let Some(rotation_age) = &self.0.rotation_age {
            rotation_age.observe(age.as_secs_f64());
        }
    }
}

/// What the gauges need to know of one manager, at the moment of a scrape.
pub(crate) struct ManagerSample {
    /// By the manager's own clock.
    pub(crate) now: SystemTime,
    pub(crate) reason: Reason,
    pub(crate) is_ready: bool,
    /// That of its certificate, unless it has none or only a placeholder.
    pub(crate) validity: Option<Range<SystemTime>>,
    pub(crate) renew_at: Option<SystemTime>,
    pub(crate) request_since: Option<SystemTime>,
    pub(crate) uncovered: usize,
}

type Sampler = Box<dyn Fn() -> Option<ManagerSample> + Send>;

struct Shared {
    names: &'static MetricNames,
    managers: Mutex<Vec<Sampler>>,
    renew_errors: IntCounter,
    rotation_age: Option<Histogram>,
    ttl: Gauge,
    details: Option<Details>,
}

impl Shared {
    fn new(names: &'static MetricNames) -> prometheus::Result<Self> {
        let kind = names.kind;
        let histogram = |name| {
            let help = format!("Age of each {kind} certificate when it was replaced.");
            Histogram::with_opts(HistogramOpts::new(name, help).buckets(KUBELET_BUCKETS.to_vec()))
        };
        Ok(Self {
            names,
            managers: Mutex::default(),
            renew_errors: IntCounter::new(
                names.renew_errors,
                format!("Failed attempts to get or store a {kind} certificate."),
            )?,
            rotation_age: names.rotation_age.map(histogram).transpose()?,
            ttl: Gauge::new(
                names.ttl,
                format!(
                    "Seconds until the {kind} certificate expires: negative after that, +Inf with \
                     none."
                ),
            )?,
            details: names.has_details.then(Details::new).transpose()?,
        })
    }

    fn collectors(&self) -> Vec<&dyn Collector> {
        let mut collectors = vec![&self.renew_errors as &dyn Collector, &self.ttl];
        collectors.extend(self.rotation_age.iter().map(|it| it as &dyn Collector));
        collectors.extend(self.details.iter().flat_map(Details::collectors));
        collectors
    }

    fn set_gauges(&self, managers: &[ManagerSample]) {
        let with_time_left = managers.iter().filter_map(|manager| {
            let validity = manager.validity.as_ref()?;
            Some((validity, seconds(validity.end) - seconds(manager.now)))
        });
        let soonest = with_time_left.min_by(|(_, a), (_, b)| a.total_cmp(b));
        self.ttl.set(soonest.map_or(f64::INFINITY, |(_, time_left)| time_left.floor()));
        if let Some(details) = &self.details {
            details.set_gauges(managers, soonest.map(|(validity, _)| validity));
        }
    }
}

/// The metrics that the kubelet does not have.
struct Details {
    state: GaugeVec,
    ready: Gauge,
    /// Vectors with no labels, so that they can be absent: zero would mean 1970.
    not_before: GaugeVec,
    expiry: GaugeVec,
    next_renewal: GaugeVec,
    request_age: Gauge,
    uncovered: Gauge,
    requests: IntCounter,
    failures: IntCounterVec,
    build: IntGauge,
}

impl Details {
    fn new() -> prometheus::Result<Self> {
        let gauges =
            |name: &str, help: &str, labels: &[&str]| GaugeVec::new(Opts::new(name, help), labels);
        let details = Self {
            state: gauges("kubelet_certs_state", "Managers in each state.", &["reason"])?,
            ready: Gauge::new(
                "kubelet_certs_ready",
                "1 if a valid certificate from the signer is stored.",
            )?,
            not_before: gauges(
                "kubelet_certs_not_before_timestamp_seconds",
                "When the serving certificate became valid.",
                &[],
            )?,
            expiry: gauges(
                "kubelet_certs_expiry_timestamp_seconds",
                "When the serving certificate expires.",
                &[],
            )?,
            next_renewal: gauges(
                "kubelet_certs_next_renewal_timestamp_seconds",
                "When the serving certificate falls due for renewal.",
                &[],
            )?,
            request_age: Gauge::new(
                "kubelet_certs_request_age_seconds",
                "Age of the outstanding request, or 0 with none.",
            )?,
            uncovered: Gauge::new(
                "kubelet_certs_uncovered_addresses",
                "Addresses of the Node that the serving certificate does not name.",
            )?,
            requests: IntCounter::new(
                "kubelet_certs_requests_total",
                "Requests made, each with a new key.",
            )?,
            failures: IntCounterVec::new(
                Opts::new("kubelet_certs_failures_total", "Failed attempts, by reason."),
                &["reason"],
            )?,
            build: build_info()?,
        };
        // A series that starts at zero shows its first increase.
        for reason in Reason::FAILURES {
            details.failures.with_label_values(&[reason.as_str()]);
        }
        Ok(details)
    }

    fn collectors(&self) -> [&dyn Collector; 10] {
        [
            &self.state,
            &self.ready,
            &self.not_before,
            &self.expiry,
            &self.next_renewal,
            &self.request_age,
            &self.uncovered,
            &self.requests,
            &self.failures,
            &self.build,
        ]
    }

    /// `soonest` is the validity of the certificate that has the least time left.
    fn set_gauges(&self, managers: &[ManagerSample], soonest: Option<&Range<SystemTime>>) {
        set_time(&self.not_before, soonest.map(|validity| validity.start));
        set_time(&self.expiry, soonest.map(|validity| validity.end));
        set_time(&self.next_renewal, managers.iter().filter_map(|manager| manager.renew_at).min());

        for reason in Reason::ALL.iter().filter(|reason| !SEEN_ONLY_BY_CLIENTS.contains(reason)) {
            let count = managers.iter().filter(|manager| manager.reason == *reason).count();
            self.state.with_label_values(&[reason.as_str()]).set(count as f64);
        }
        let are_ready = !managers.is_empty() && managers.iter().all(|manager| manager.is_ready);
        self.ready.set(f64::from(are_ready));
        self.uncovered.set(managers.iter().map(|manager| manager.uncovered).sum::<usize>() as f64);
        let ages = managers.iter().filter_map(|it| Some(clock::between(it.request_since?, it.now)));
        self.request_age.set(ages.max().unwrap_or_default().as_secs_f64());
    }
}

/// Works out the gauges at the moment of the scrape.
impl Collector for Recorder {
    fn desc(&self) -> Vec<&Desc> {
        self.0.collectors().into_iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        // Held to the end, so that two scrapes do not mix their gauges.
        let managers = self.0.managers.lock().unwrap_or_else(PoisonError::into_inner);
        self.0.set_gauges(&managers.iter().filter_map(|sample| sample()).collect::<Vec<_>>());
        self.0.collectors().into_iter().flat_map(Collector::collect).collect()
    }
}

pub(crate) fn build_info() -> prometheus::Result<IntGauge> {
    let opts = Opts::new("kubelet_certs_build_info", "Always 1. The label is the version.");
    let gauge = IntGauge::with_opts(opts.const_label("version", env!("CARGO_PKG_VERSION")))?;
    gauge.set(1);
    Ok(gauge)
}

pub(crate) fn already_registered(cause: prometheus::Error) -> Error {
    let cure = "register them once for each registry, and clone the result";
    Error::new(
        ErrorKind::AlreadyRegistered,
        format!("cannot register the metrics: {cause}; {cure}"),
    )
    .caused_by(cause)
}

fn set_time(gauge: &GaugeVec, time: Option<SystemTime>) {
    match time {
        Some(time) => gauge.with_label_values::<&str>(&[]).set(seconds(time)),
        None => gauge.reset(),
    }
}

fn seconds(time: SystemTime) -> f64 {
    clock::to_unix(time).as_secs_f64()
}

/// No manager is ever in one of these states.
const SEEN_ONLY_BY_CLIENTS: [Reason; 4] =
    [Reason::StaleCertificate, Reason::NoMatchingAddress, Reason::Unreachable, Reason::WrongNode];

const KUBELET_BUCKETS: [f64; 10] = [
    60.0,
    3600.0,
    14_400.0,
    86_400.0,
    604_800.0,
    2_592_000.0,
    7_776_000.0,
    15_552_000.0,
    31_104_000.0,
    124_416_000.0,
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_have_the_managers_metrics() {
        for names in [MetricNames::SERVING, MetricNames::CLIENT] {
            crate::generated::assert_metrics(names.kind, &Shared::new(names).unwrap().collectors());
        }
    }
}
