//! `kubelet-certs status`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use clap::{Args, ValueEnum};
use serde_json::json;

use crate::certificate::{Assessment, Fault, Names, Profile, Requirements};
use crate::cli::approver::objects::{NODES, Node};
use crate::cli::{flags, output};
use crate::cluster::{Api, Selection, Source};
use crate::condition::Condition;
use crate::node::{self, NodeAddress};
use crate::rotation::{Refusal, planned_renewal, renewal_window};
use crate::store::{Inventory, Pending};
use crate::{Certificate, Error, ErrorKind, Reason, Template, crypto, files, text};

/// Show the certificate in this node's folder, and change nothing
///
/// It reads our folder or a stock kubelet's, also while `run` is running. It exits 1 if there is no
/// valid certificate.
#[derive(Args)]
#[command(
    after_help = EXAMPLES
)]
pub(crate) struct Show {
    /// The certificate folder
    #[arg(long, value_name = "DIR", default_value = flags::CERT_DIR)]
    cert_dir: PathBuf,
    /// Also read the Node, and mark which of its addresses are covered
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The Node's name [default: from the client certificate, else from the stored one]
    #[arg(long, visible_alias = "hostname-override", value_name = "NAME")]
    #[arg(value_parser = node::node_name, requires = "kubeconfig")]
    node_name: Option<String>,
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
  kubelet-certs status --kubeconfig /etc/kubernetes/kubelet.conf -o json";

struct Contents {
    certificate: Result<Certificate, Error>,
    pending: Option<Pending>,
    refusal: Option<Refusal>,
    addresses: Option<Vec<NodeAddress>>,
    now: SystemTime,
}

impl Show {
    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        let provider = crypto::provider();
        let inventory = Inventory { path: &self.cert_dir, provider: &provider };
        let certificate = match inventory.current() {
            Err(error) if error.kind() == ErrorKind::Io => return Err(error),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // A stock kubelet that asks for no certificate keeps its self-signed one here.
                let fallback = files::read(&self.cert_dir.join("kubelet.crt"));
                fallback.and_then(|text| Certificate::from_pem(&text)).or(Err(error))
            }
            read => read.map(|pair| pair.certificate),
        };
        // The folder is worth showing even when the Node cannot be read.
        let addresses = self.addresses(certificate.as_ref().ok()).await;
        let addresses =
            addresses.inspect_err(|error| tracing::warn!("cannot read the Node: {error}"));
        let contents = Contents {
            certificate,
            pending: inventory.pending().ok(),
            refusal: inventory.refusal(),
            addresses: addresses.ok().flatten(),
            now: SystemTime::now(),
        };
        match self.output {
            Some(Format::Json) => output::print_json(&contents.to_json())?,
            None => output::print(&contents.to_text())?,
        }
        let is_valid =
            matches!(contents.condition().reason, Reason::Ready | Reason::NameNotCovered);
        Ok(if is_valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn addresses(
        &self,
        stored: Option<&Certificate>,
    ) -> Result<Option<Vec<NodeAddress>>, Error> {
        let Some(kubeconfig) = self.kubeconfig.clone() else {
            return Ok(None);
        };
        let api = Api::with_retries(Source::file(kubeconfig), crypto::provider());
        let connection = api.connection().await?;
        let stored = stored.and_then(|it| it.common_name()?.strip_prefix(node::USER_PREFIX));
        let name = self
            .node_name
            .as_deref()
            .or(connection.credentials.node_name())
            .or(stored)
            .map(str::to_owned);
        let name = node::node_name(&name.unwrap_or_else(node::Host::kernel_name))?;
        let (mut nodes, _) = Selection::<Node>::new(NODES).named(&name).collect(&api).await?;
        let node = nodes.pop().ok_or_else(|| {
            Error::invalid(format!("there is no Node named {name}; set --node-name"))
        })?;
        Ok(Some(node.status.addresses))
    }
}

impl Contents {
    fn condition(&self) -> Condition {
        let stored = match &self.certificate {
            Ok(stored) => stored,
            Err(error) => return Condition::new(Reason::NoCertificate, error),
        };
        let template = Template::new(self.addresses.as_deref().unwrap_or_default());
        let required = Requirements {
            profile: Profile::SERVING,
            node_name: None,
            names: Names::Listed(template.names()),
            trust: None,
        };
        // The standalone CA's certificate is what its own folder should hold.
        let assessment = Assessment::new(stored, &required, self.now);
        match assessment.faults(self.now).find(|fault| *fault != Fault::Standalone) {
            Some(fault) => Condition::new(fault.reason(), format!("the certificate {fault}")),
            None => Condition::new(Reason::Ready, "the certificate is valid"),
        }
    }

    /// The earliest renewal, the one that `run` picks, and the latest.
    fn renewal(&self) -> Option<[SystemTime; 3]> {
        let stored = self.certificate.as_ref().ok();
        let stored = stored.filter(|it| !it.is_placeholder() && !it.is_kubelet_default())?;
        let (from, to) = renewal_window(stored.not_before(), stored.not_after());
        Some([from, planned_renewal(stored), to])
    }

    fn coverage(&self) -> impl Iterator<Item = (&NodeAddress, bool)> {
        let covers = |entry: &NodeAddress| {
            self.certificate.as_ref().is_ok_and(|it| it.covers(&entry.address))
        };
        self.addresses.iter().flatten().map(move |entry| (entry, covers(entry)))
    }

    fn to_text(&self) -> String {
        let when = |time| text::moment(time, self.now);
        let mut fields = vec![("Status", self.condition().to_string())];
        if let Ok(stored) = &self.certificate {
            let names = stored.names().iter().map(ToString::to_string).collect::<Vec<_>>();
            fields.extend([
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
        fields.extend(self.pending.as_ref().map(|Pending { keyed, since }| {
            let (name, names) = (keyed.request.name(), text::list(keyed.request.names()));
            ("Waiting request", format!("{name} for {names}, since {}", when(*since)))
        }));
        fields.extend(self.refusal.as_ref().map(|it| ("Last refusal", it.condition.to_string())));
        fields.extend(self.coverage().map(|(entry, is_covered)| {
            let mark = if is_covered { "covered" } else { "not covered" };
            ("Node address", format!("{} {} ({mark})", entry.kind, text::printable(&entry.address)))
        }));
        output::fields(fields)
    }

    fn to_json(&self) -> serde_json::Value {
        let condition = self.condition();
        let coverage = self.coverage().map(|(entry, covered)| {
            json!({ "type": entry.kind, "address": entry.address, "covered": covered })
        });
        json!({
            "reason": condition.reason,
            "message": condition.message,
            "certificate": self.certificate.as_ref().ok().map(output::certificate_json),
            "renewal": self.renewal().map(|times| {
                let [earliest, planned, latest] = times.map(text::time);
                json!({ "earliest": earliest, "planned": planned, "latest": latest })
            }),
            "request": self.pending.as_ref().map(|Pending { keyed, since }| {
                let (name, names) = (keyed.request.name(), keyed.request.names());
                json!({ "name": name, "names": names, "since": text::time(*since) })
            }),
            "refusal": self.refusal.as_ref().map(|Refusal { condition, until, .. }| {
                let Condition { reason, message, .. } = condition;
                json!({ "reason": reason, "message": message, "until": text::time(*until) })
            }),
            "addresses": self.addresses.as_ref().map(|_| coverage.collect::<Vec<_>>()),
        })
    }
}
