//! `kubelet-certs status`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use clap::{Args, ValueEnum};
use serde_json::json;

use crate::certificate::{PendingRequest, Profile, Refusal, Trust};
use crate::cli::bootstrap::ClientCertificate;
use crate::cli::diagnosis::{Stored, StoredCriteria, StoredFinding, Verdict};
use crate::cli::host::NodeFiles;
use crate::cli::survey::read_addresses;
use crate::cli::{flags, output};
use crate::cluster::{Api, Source};
use crate::condition::Condition;
use crate::node::{self, NodeAddress};
use crate::rotation::{planned_renewal, renewal_window};
use crate::store::FolderReader;
use crate::{Certificate, Error, crypto, text};

/// Show this node's serving and client certificates, and change nothing
///
/// It reads our folder, a stock kubelet's, or the file of k3s, RKE2 or MicroK8s, also while `run` is
/// running. It exits 1 if there is no valid serving certificate.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Show {
    /// The certificate folder [default: /var/lib/kubelet/pki, else the distribution's file]
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    /// Show the certificate in this PEM file instead
    #[arg(long, value_name = "FILE", conflicts_with = "cert_dir")]
    cert_file: Option<PathBuf>,
    /// Also read the Node, and mark which of its addresses are covered
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The Node's name [default: from the client certificate, else from the stored one]
    #[arg(long, visible_alias = "hostname-override", value_name = "NAME")]
    #[arg(value_parser = node::node_name)]
    node_name: Option<String>,
    /// The CA that the certificate has to chain to [default: the kubeconfig's, else the kubelet's]
    #[arg(long, value_name = "FILE")]
    kubelet_certificate_authority: Option<PathBuf>,
    /// Print JSON
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
}

const EXAMPLES: &str = "\
Examples:
  kubelet-certs status
  kubelet-certs status --cert-file /etc/ssl/kubelet.crt
  kubelet-certs status --kubeconfig /etc/kubernetes/kubelet.conf -o json";

struct Contents {
    stored: Stored,
    finding: StoredFinding,
    client: Option<ClientCertificate>,
    pending: Option<PendingRequest>,
    refusal: Option<Refusal>,
    addresses: Option<Vec<NodeAddress>>,
    now: SystemTime,
}

impl Show {
    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        let provider = crypto::provider();
        let folder = self.cert_dir.clone().unwrap_or_else(|| flags::CERT_DIR.into());
        let reader = FolderReader { path: &folder, profile: Profile::SERVING, provider: &provider };
        let is_from_folder = self.cert_file.is_none();
        let files = NodeFiles { reader, is_default: is_from_folder && self.cert_dir.is_none() };
        let stored = match &self.cert_file {
            Some(file) => Stored::in_file(file)?,
            None => files.serving_certificate()?,
        };
        let mut criteria = self.criteria(&files, &stored)?;
        if let Some(kubeconfig) = self.kubeconfig.clone() {
            // The certificate is worth showing even when the Node cannot be read.
            match addresses(kubeconfig, criteria.node_name.as_deref(), &stored).await {
                Ok(addresses) => criteria.addresses = Some(addresses),
                Err(error) => tracing::warn!("cannot read the Node: {error}"),
            }
        }

        let now = SystemTime::now();
        let (kubeconfig, name) = (self.node_kubeconfig(&files), self.node_name.as_deref());
        let client = || ClientCertificate::find(reader, kubeconfig.as_deref(), name, now);
        let contents = Contents {
            client: is_from_folder.then(client).flatten(),
            finding: stored.judge(&criteria, now),
            stored,
            pending: reader.pending().ok().filter(|_| is_from_folder),
            refusal: reader.refusal().filter(|_| is_from_folder),
            addresses: criteria.addresses,
            now,
        };
        match self.output {
            Some(Format::Json) => output::print_json(&contents.to_json())?,
            None => output::print(&contents.to_text())?,
        }
        Ok(if contents.finding.is_valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn node_kubeconfig(&self, files: &NodeFiles<'_>) -> Option<PathBuf> {
        self.kubeconfig.clone().or(files.is_default.then(|| flags::KUBELET_CONF.into()))
    }

    /// The name and the CA that `run` would hold the certificate to, read with no network.
    fn criteria(&self, files: &NodeFiles<'_>, stored: &Stored) -> Result<StoredCriteria, Error> {
        let provider = files.reader.provider;
        let kubeconfig = self.node_kubeconfig(files);
        let reading = kubeconfig.and_then(|path| Source::file(path).read(provider).ok());
        let credentials = reading.as_ref().and_then(|it| it.credentials.as_ref().ok());
        let client = credentials.and_then(|it| it.node_name()).map(str::to_owned);
        let node_name = self.node_name.clone().or(client).or_else(|| files.node_name());

        let trust = match &self.kubelet_certificate_authority {
            Some(path) => Some(Trust::read(path, provider)?),
            None => reading.and_then(|reading| {
                // `run` has seen this cluster sign with that other CA.
                let signer = files.reader.state().separate_signer;
                let both = signer.as_ref().zip(stored.certificate.as_ref().ok());
                let is_accounted_for =
                    both.is_some_and(|(signer, it)| signer.accounts_for(it, &reading.cluster_id));
                reading.trust.filter(|_| !is_accounted_for)
            }),
        };
        let is_trust_given = self.kubelet_certificate_authority.is_some();
        Ok(StoredCriteria { node_name, trust, is_trust_given, addresses: None })
    }
}

async fn addresses(
    kubeconfig: PathBuf,
    node_name: Option<&str>,
    stored: &Stored,
) -> Result<Vec<NodeAddress>, Error> {
    let subject = stored.certificate.as_ref().ok().and_then(Certificate::common_name);
    let name = node_name.or(subject.and_then(|it| it.strip_prefix(node::USER_PREFIX)));
    let name = node::node_name(&name.map_or_else(node::Host::kernel_name, str::to_owned))?;
    read_addresses(&Api::with_retries(Source::file(kubeconfig), crypto::provider()), &name).await
}

impl Contents {
    fn certificate(&self) -> Option<&Certificate> {
        self.stored.certificate.as_ref().ok()
    }

    /// The earliest renewal, the one that `run` picks, and the latest.
    fn renewal(&self) -> Option<[SystemTime; 3]> {
        let stored = self.certificate().filter(|_| self.finding.why_not_renewed.is_none())?;
        let (from, to) = renewal_window(stored.not_before(), stored.not_after());
        Some([from, planned_renewal(stored), to])
    }

    fn coverage(&self) -> impl Iterator<Item = (&NodeAddress, bool)> {
        let covers =
            |entry: &NodeAddress| self.certificate().is_some_and(|it| it.covers(&entry.address));
        self.addresses.iter().flatten().map(move |entry| (entry, covers(entry)))
    }

    fn to_text(&self) -> String {
        let when = |time| text::moment(time, self.now);
        let StoredFinding { verdict, why_not_renewed, .. } = &self.finding;
        let mut fields = vec![("Status", self.sentence(verdict))];
        if let Some(stored) = self.certificate() {
            let names = stored.names().iter().map(ToString::to_string).collect::<Vec<_>>();
            fields.extend([
                ("File", self.stored.path_text()),
                ("Subject", stored.subject().to_owned()),
                ("Names", names.join(", ")),
                ("Issuer", stored.issuer().to_owned()),
                ("Valid from", when(stored.not_before())),
                ("Expires", when(stored.not_after())),
            ]);
        }
        fields
            .extend(self.renewal().map(|[from, _, to]| {
                ("Renewal window", format!("{} to {}", when(from), when(to)))
            }));
        fields.extend(why_not_renewed.map(|words| ("Renewal", words.to_owned())));
        fields.extend(self.pending.as_ref().map(|PendingRequest { keyed, since, .. }| {
            let name = keyed.request.name();
            let names = text::list(keyed.request.names());
            ("Waiting request", format!("{name} for {names}, since {}", when(*since)))
        }));
        fields.extend(self.refusal.as_ref().map(|it| ("Last refusal", it.condition.to_string())));
        fields.extend(self.coverage().map(|(entry, is_covered)| {
            let mark = if is_covered { "covered" } else { "not covered" };
            ("Node address", format!("{} {} ({mark})", entry.kind, text::printable(&entry.address)))
        }));
        if let Some(ClientCertificate { file, certificate, verdict }) = &self.client {
            fields.extend([
                ("Client certificate", self.sentence(verdict)),
                ("Client file", text::printable(&file.to_string_lossy())),
                ("Client expires", when(certificate.not_after())),
            ]);
        }
        output::fields(fields)
    }

    fn sentence(&self, verdict: &Verdict) -> String {
        let cause = format!("{}: {}", verdict.reason, verdict.message.trim_end_matches('.'));
        if verdict.is_ready() { cause } else { format!("{cause}. {}", self.cure(verdict)) }
    }

    fn cure(&self, verdict: &Verdict) -> String {
        verdict.cure.text(self.stored.distribution)
    }

    fn to_json(&self) -> serde_json::Value {
        let coverage = self.coverage().map(|(entry, covered)| {
            json!({ "type": entry.kind, "address": entry.address, "covered": covered })
        });
        let client =
            self.client.as_ref().map(|ClientCertificate { file, certificate, verdict }| {
                let mut fields = output::certificate_json(certificate);
                fields["file"] = json!(text::printable(&file.to_string_lossy()));
                fields["reason"] = json!(verdict.reason);
                fields["message"] = json!(verdict.message);
                fields["cure"] = json!(self.cure(verdict));
                fields
            });
        let verdict = &self.finding.verdict;
        json!({
            "reason": verdict.reason,
            "message": verdict.message,
            "cure": self.cure(verdict),
            "file": self.stored.path_text(),
            "certificate": self.certificate().map(output::certificate_json),
            "clientCertificate": client,
            "whyNotRenewed": self.finding.why_not_renewed,
            "renewal": self.renewal().map(|times| {
                let [earliest, planned, latest] = times.map(text::time);
                json!({ "earliest": earliest, "planned": planned, "latest": latest })
            }),
            "request": self.pending.as_ref().map(|PendingRequest { keyed, since, .. }| {
                let request = &keyed.request;
                json!({ "name": request.name(), "names": request.names(), "since": text::time(*since) })
            }),
            "refusal": self.refusal.as_ref().map(|Refusal { condition, until, .. }| {
                let Condition { reason, message, .. } = condition;
                json!({ "reason": reason, "message": message, "until": text::time(*until) })
            }),
            "addresses": self.addresses.as_ref().map(|_| coverage.collect::<Vec<_>>()),
        })
    }
}
