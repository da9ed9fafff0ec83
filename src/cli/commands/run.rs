//! `kubelet-certs run`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::{ArgGroup, Args};
use prometheus::Registry;
use tokio::signal::unix::SignalKind;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::certificate::Profile;
use crate::cli::flags::{self, GateFlags};
use crate::cli::sidecar::systemd;
use crate::cli::sidecar::{self, KubeletCondition, Sidecar, SidecarSettings};
use crate::cli::{http, output, signals};
use crate::cluster::{Api, Source};
use crate::manager::Built;
use crate::node::{self, AddressSettings, Host, NodeAddress, NodeIps};
use crate::store::{Access, names};
use crate::{Builder, Error, ErrorKind, KeyType, Manager, Metrics, Reason, Status, clock, text};

/// Get this node's serving certificate, and keep it renewed
///
/// It follows the Node's addresses, waits until there is an IP, asks certificates.k8s.io, and
/// stores the answer as kubelet-server-current.pem. SIGUSR1 renews now, and so does each new
/// value of the Node's kubelet-certs/renew annotation.
#[derive(Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("self_addressed").args(["standalone", "placeholder"])))]
pub(crate) struct Run {
    /// The node's own credentials, which are waited for [default: $KUBECONFIG, else
    /// /etc/kubernetes/kubelet.conf]
    #[arg(long, value_name = "FILE", conflicts_with = "standalone")]
    kubeconfig: Option<PathBuf>,
    /// The Node's name [default: from the client certificate, else the host name]
    #[arg(long, visible_alias = "hostname-override", value_name = "NAME", value_parser = node::node_name)]
    node_name: Option<String>,
    /// The certificate folder, which is created if it is missing
    #[arg(long, value_name = "DIR", default_value = flags::CERT_DIR)]
    cert_dir: PathBuf,
    #[command(flatten)]
    gates: GateFlags,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "HOST:PORT", value_parser = flags::host_and_port)]
    metrics_addr: Option<(String, u16)>,
    /// Exit once a certificate that needs no renewal is stored
    #[arg(long)]
    pub(super) once: bool,
    /// With --once, give up after this long and say why
    #[arg(long, value_name = "DURATION", value_parser = flags::duration, requires = "once")]
    timeout: Option<Duration>,
    /// The lifetime to ask for, at least 10m in a cluster [default: the signer decides]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    lifetime: Option<Duration>,
    /// The type of new keys: ecdsa-p256 or ecdsa-p384
    #[arg(long, value_name = "TYPE", default_value = "ecdsa-p256")]
    key_type: KeyType,
    /// Take only answers that chain to these CAs, and renew a certificate that no longer does
    #[arg(long, value_name = "FILE", conflicts_with = "standalone")]
    signer_ca: Option<PathBuf>,
    /// Also wait until the Node's cloud-provider "uninitialized" taint is gone
    #[arg(long, conflicts_with = "standalone")]
    wait_for_cloud_provider: bool,

    /// Use no cluster: a CA in the folder signs, and clients trust its ca.crt
    #[arg(long, help_heading = "With no cluster")]
    pub(super) standalone: bool,
    /// The IP, or one of each family, for --standalone or --placeholder [default: detected]
    #[arg(
        long,
        value_name = "IP[,IP]",
        requires = "self_addressed",
        help_heading = "With no cluster"
    )]
    node_ip: Option<NodeIps>,

    /// With no pair stored, write a self-signed one at once so that the kubelet can start
    #[arg(long, help_heading = SIDECAR)]
    placeholder: bool,
    /// Run this, with no shell, after a new certificate is stored; $KUBELET_CERTS_FILE is its path
    #[arg(long, value_name = "COMMAND", help_heading = SIDECAR)]
    on_change: Option<sidecar::Command>,
    /// Gather changes that are not urgent into one run of the command this often
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration)]
    #[arg(help_heading = SIDECAR)]
    on_change_min_interval: Duration,
    /// Kill the command after this long
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = flags::duration)]
    #[arg(help_heading = SIDECAR)]
    on_change_timeout: Duration,
    /// Dial the kubelet here, and report when it does not serve the stored certificate
    #[arg(long, value_name = "HOST:PORT", value_parser = flags::host_and_port)]
    #[arg(help_heading = SIDECAR)]
    kubelet_addr: Option<(String, u16)>,
    /// Also write kubelet-server-cert.pem and kubelet-server-key.pem
    #[arg(long, help_heading = SIDECAR)]
    split_files: bool,
    /// Let this group, by name or number, read the separate key file
    #[arg(long, value_name = "GROUP", value_parser = flags::group, requires = "split_files")]
    #[arg(help_heading = SIDECAR)]
    key_group: Option<u32>,
}

const FOR_EVER: Duration = Duration::from_secs(i32::MAX as u64);
const SIDECAR: &str = "Beside a stock kubelet";
const EXAMPLES: &str = "\
Examples:
  With no cluster and no root:
    kubelet-certs run --standalone --once --cert-dir ./pki
  On a node, with its own credentials:
    kubelet-certs run --kubeconfig /etc/kubernetes/kubelet.conf --metrics-addr 127.0.0.1:9810
  Beside a stock kubelet, from its first boot:
    kubelet-certs run --placeholder --kubelet-addr 127.0.0.1:10250 \\
      --on-change 'systemctl try-restart kubelet'";

impl Run {
    /// A wrong call that no single flag shows.
    pub(crate) fn objection(&self) -> Option<&'static str> {
        let lifetime = self.lifetime?;
        if self.standalone {
            (lifetime < Duration::from_secs(1))
                .then_some("--lifetime is under 1s; give at least that")
        } else {
            (lifetime < Duration::from_mins(10))
                .then_some("--lifetime is under the API server's floor of 10m; give at least that")
        }
    }

    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        let mut renewals = signals::listen(SignalKind::user_defined1())?;
        let listener = http::bind(self.metrics_addr.as_ref()).await?;
        let registry = Registry::new();
        let (Built { manager, task, folder }, api) = self.build(&Metrics::register(&registry)?)?;
        let settings = SidecarSettings {
            api,
            command: self.on_change.clone(),
            command_timeout: self.on_change_timeout,
            min_interval: self.on_change_min_interval,
            kubelet: self.kubelet_addr.clone().map(|(host, port)| {
                (if host.is_empty() { "localhost".into() } else { host }, port)
            }),
        };
        let sidecar =
            Sidecar::new(settings, manager.clone(), folder, &self.cert_dir, &registry).await?;
        let (watched, kubelet) = (manager.clone(), sidecar.kubelet_condition());
        http::serve(listener, registry, move || readiness(&watched.status(), &kubelet));

        let work = async {
            if self.once { self.finish(&manager, sidecar).await } else { sidecar.run().await }
        };
        let renew_on_signal = async {
            while renewals.recv().await.is_some() {
                tracing::info!("renewing on SIGUSR1");
                manager.renew_now();
            }
        };
        let notify = async {
            // The kubelet exits unless the file exists.
            if manager.wait_for(|status| status.is_on_disk).await.is_ok() {
                systemd::notify_ready();
            }
        };
        tokio::select! {
            biased;
            _ = async { tokio::join!(biased; task, renew_on_signal, notify) } => Ok(ExitCode::FAILURE),
            done = work => done.map(|()| ExitCode::SUCCESS),
        }
    }

    fn build(&self, metrics: &Metrics) -> Result<(Built, Option<Api>), Error> {
        let node_ips = self.node_ip.clone().unwrap_or_default();
        if self.standalone {
            let name = self.node_name.as_deref();
            let host =
                if node_ips.fixed().is_empty() { Host::detect(name) } else { Host::without_dns() }?;
            let settings = AddressSettings {
                hostname_override: self.node_name.clone(),
                node_ips,
                ..Default::default()
            };
            let name = settings
                .node_name(&host)
                .map_err(|error| error.about("set --node-name, as the host name will not do"))?;
            let (_, addresses) = watch::channel(standalone_addresses(settings, &host)?);
            return Ok((self.builder(Some(name), metrics)?.standalone(addresses)?, None));
        }
        let source = flags::kubeconfig(self.kubeconfig.clone(), None);
        let source = source.unwrap_or_else(|| Source::file(flags::KUBELET_CONF.into()));
        let (built, api) = self.builder(self.node_name.clone(), metrics)?.for_cluster(source)?;
        Ok((built, Some(api)))
    }

    fn builder(&self, node_name: Option<String>, metrics: &Metrics) -> Result<Builder, Error> {
        let mut builder = Builder::new(node_name)
            .cert_dir(&self.cert_dir)
            .feature_gates(self.gates.gates()?)
            .key_type(self.key_type)
            .wait_for_cloud_provider(self.wait_for_cloud_provider)
            .metrics(metrics);
        if let Some(lifetime) = self.lifetime {
            builder = builder.lifetime(lifetime);
        }
        if let Some(path) = &self.signer_ca {
            builder = builder.signer_ca(path);
        }
        if self.split_files {
            let for_group = |group| Access { mode: 0o640, group: Some(group) };
            builder.sidecar.folder.split_files =
                Some(self.key_group.map_or(Access::OWNER, for_group));
        }
        if self.placeholder {
            let node_ips = self.node_ip.clone().unwrap_or_default();
            builder.sidecar.make_placeholder =
                Some(Box::new(move |name| sidecar::make_placeholder(name, &node_ips)));
        }
        // A placeholder is only of use to a kubelet that reads our file, and so renews nothing.
        builder.sidecar.is_beside_kubelet = self.kubelet_addr.is_some() && !self.placeholder;
        Ok(builder)
    }

    /// `--once`.
    async fn finish(&self, manager: &Manager, sidecar: Sidecar) -> Result<(), Error> {
        let (start, timeout) = (Instant::now(), self.timeout.unwrap_or(FOR_EVER));
        let deadline = start + timeout;
        let timed_out = |why: &str| Error::new(ErrorKind::Io, format!("timed out: {why}"));
        let is_stored =
            |status: &Status| status.is_fresh && status.is_on_disk && status.has_split_files;
        let is_done = |status: &Status| is_stored(status) && status.has_read_node;
        let lacks_only_the_api = |status: &Status| {
            is_stored(status) && matches!(status.reason(), Reason::ApiUnreachable | Reason::Ready)
        };

        let _ = timeout_at(start + timeout / 2, manager.wait_for(is_done)).await;
        // A command that is owed gets the second half of the time, and not a silent API server.
        if !(lacks_only_the_api(&manager.status()) && sidecar.owes_handover(&manager.status())) {
            let _ = timeout_at(deadline, manager.wait_for(is_done)).await;
        }
        let status = manager.status();
        if !is_done(&status) {
            if !lacks_only_the_api(&status) {
                return Err(timed_out(&status.with_advice()));
            }
            tracing::warn!(
                "the certificate is not due, but the Node's addresses could not be checked"
            );
        }
        if sidecar.owes_handover(&status) {
            let why = "the certificate is stored, but the --on-change command has not finished; \
                raise --timeout";
            timeout_at(deadline, sidecar.finish(&status)).await.map_err(|_| timed_out(why))??;
        }

        let path = |name: &str| text::printable(&self.cert_dir.join(name).to_string_lossy());
        let when = |time| text::moment(time, SystemTime::now());
        let fields = [
            ("Certificate", Some(path(&names::CURRENT.of(Profile::SERVING)))),
            ("CA", self.standalone.then(|| path(names::CA))),
            ("Covers", status.certificate().map(|it| text::list(it.names()))),
            ("Expires", status.certificate().map(|it| when(it.not_after()))),
            ("Renews", status.renew_at().map(when)),
        ];
        output::print(&output::fields(
            fields.into_iter().filter_map(|(label, value)| Some((label, value?))),
        ))
    }
}

/// The addresses that a kubelet would report. Where it would give up for want of a default route,
/// this takes any address of the host, and failing that loopback.
fn standalone_addresses(
    mut settings: AddressSettings,
    host: &Host,
) -> Result<Vec<NodeAddress>, Error> {
    if let Ok(addresses) = settings.addresses(host) {
        return Ok(addresses);
    }
    let prefers_ipv6 = settings.node_ips.prefers_ipv6();
    let own =
        host.interfaces.iter().map(|entry| entry.ip).filter(|ip| node::is_global_unicast(*ip));
    let loopback = if prefers_ipv6 { "::1" } else { "127.0.0.1" };
    let ip = own.min_by_key(|ip| ip.is_ipv6() != prefers_ipv6);
    settings.node_ips = ip.map_or(loopback.to_owned(), |ip| ip.to_string()).parse()?;
    settings.addresses(host)
}

/// Ready once a valid certificate is stored. Whatever else is wrong is listed either way.
fn readiness(status: &Status, kubelet: &KubeletCondition) -> (bool, String) {
    let is_troubled = status.is_ready() && status.reason() != Reason::Ready;
    let lines = [
        is_troubled.then(|| "Ready: a valid certificate is stored".to_owned()),
        Some(status.to_string()),
        status.request_since.map(|since| {
            format!(
                "The request's age is {}.",
                text::span(clock::between(since, SystemTime::now()))
            )
        }),
        status.approve_command(),
        kubelet.trouble().map(|trouble| trouble.to_string()),
    ];
    (status.is_ready(), lines.into_iter().flatten().map(|line| line + "\n").collect())
}
