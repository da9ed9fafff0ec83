//! `kubelet-certs status`.

mod contents;
mod export;
mod json;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, ValueEnum};

pub(super) use export::listen;

use super::report;
use crate::cli::diagnosis::Answer;
use crate::cli::task::Part;
use crate::cli::{flags, output};
use crate::{Error, node};

/// Judge all of this node's certificates, and change nothing
///
/// It finds the kubelet's two from the kubelet's own settings, and on a control-plane node kubeadm's
/// too. It says what renews each, and exits 1 if one of them is of no use.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Show {
    /// The certificate folder, or with --only control-plane kubeadm's [default: the one in use]
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    /// Show the certificate in this PEM file or kubeconfig instead, whatever it is for
    #[arg(long, value_name = "FILE", conflicts_with_all = ["cert_dir", "only"])]
    cert_file: Option<PathBuf>,
    /// Show only these [default: both, or with --cert-dir the kubelet's]
    #[arg(long, value_name = "PART", ignore_case = true)]
    only: Option<Part>,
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
    /// Keep running, and serve /metrics, /healthz and /readyz here. The Node is not read
    #[arg(long, value_name = "HOST:PORT", value_parser = flags::host_and_port, conflicts_with = "output")]
    pub(super) metrics_addr: Option<(String, u16)>,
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
  kubelet-certs status --kubeconfig /etc/kubernetes/kubelet.conf -o json
  kubelet-certs status --metrics-addr :9813";

impl Show {
    /// Whether it needs no kubelet to tell it what to read.
    pub(super) fn names_its_files(&self) -> bool {
        self.cert_dir.is_some() || self.cert_file.is_some()
    }

    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        if let Some(address) = &self.metrics_addr {
            return self.export(address).await;
        }
        let is_json = self.output.is_some();
        let contents = self.read().await.inspect_err(|error| {
            if is_json {
                report::tell_as_json(error)
            }
        })?;
        if is_json {
            output::print_json(&contents.to_json())?;
        } else {
            output::print(&contents.to_text())?;
        }
        Ok(if contents.reply().answer == Answer::No {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }
}
