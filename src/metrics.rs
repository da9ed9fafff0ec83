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
pub struct Metrics(Arc<Shared>);

impl Metrics {
    /// Registers the metrics in `registry`. Call it once for a registry, and share the result.
    pub fn register(registry: &Registry) -> Result<Self, Error> {
        let shared = Arc::new(Shared::new().map_err(already_registered)?);
        let collector = Box::new(Scraper(shared.clone()));
        registry.register(collector).map_err(already_registered)?;
        Ok(Self(shared))
    }

    /// The metrics in prometheus's default registry, which are registered by the first call.
    pub fn global() -> Result<Self, Error> {
        static GLOBAL: OnceLock<Result<Metrics, Error>> = OnceLock::new();
        GLOBAL.get_or_init(|| Self::register(prometheus::default_registry())).clone()
    }

    /// Includes a manager in the gauges, until `sample` gives `None`.
    pub(crate) fn report(&self, sample: impl Fn() -> Option<ManagerSample> + Send + 'static) {
        let mut managers = self.0.managers.lock().unwrap_or_else(PoisonError::into_inner);
        managers.retain(|sample| sample().is_some());
        managers.push(Box::new(sample));
    }

    pub(crate) fn count_request(&self) {
        self.0.requests.inc();
    }

    pub(crate) fn count_failure(&self, reason: Reason) {
        self.0.renew_errors.inc();
        self.0.failures.with_label_values(&[reason.as_str()]).inc();
    }

    pub(crate) fn observe_rotation(&self, age: Duration) {
        self.0.rotation_age.observe(age.as_secs_f64());
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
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
    managers: Mutex<Vec<Sampler>>,
    renew_errors: IntCounter,
    rotation_age: Histogram,
    ttl: Gauge,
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

impl Shared {
    fn new() -> prometheus::Result<Self> {
        let gauges =
            |name: &str, help: &str, labels: &[&str]| GaugeVec::new(Opts::new(name, help), labels);
        let shared = Self {
            managers: Mutex::default(),
            renew_errors: IntCounter::new(
                "kubelet_server_expiration_renew_errors",
                "Failed attempts to get or store a serving certificate.",
            )?,
            rotation_age: Histogram::with_opts(
                HistogramOpts::new(
                    "kubelet_certificate_manager_server_rotation_seconds",
                    "Age of each serving certificate when it was replaced.",
                )
                .buckets(KUBELET_BUCKETS.to_vec()),
            )?,
            ttl: Gauge::new(
                "kubelet_certificate_manager_server_ttl_seconds",
                "Seconds until the serving certificate expires: negative after that, +Inf with none.",
            )?,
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
            shared.failures.with_label_values(&[reason.as_str()]);
        }
        Ok(shared)
    }

    fn collectors(&self) -> [&dyn Collector; 13] {
        [
            &self.renew_errors,
            &self.rotation_age,
            &self.ttl,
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

    fn set_gauges(&self, managers: &[ManagerSample]) {
        let with_time_left = managers.iter().filter_map(|manager| {
            let validity = manager.validity.as_ref()?;
            Some((validity, seconds(validity.end) - seconds(manager.now)))
        });
        let soonest = with_time_left.min_by(|(_, a), (_, b)| a.total_cmp(b));
        self.ttl.set(soonest.map_or(f64::INFINITY, |(_, time_left)| time_left.floor()));
        set_time(&self.not_before, soonest.map(|(validity, _)| validity.start));
        set_time(&self.expiry, soonest.map(|(validity, _)| validity.end));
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
struct Scraper(Arc<Shared>);

impl Collector for Scraper {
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
