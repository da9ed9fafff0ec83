//! The kubelet, as the pod on its node sees it.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use rustix::process::{Signal, kill_process};

use super::{HostFile, Program, refused, within};
use crate::certificate::pem::Blocks;
use crate::certificate::{Assessment, Names, Profile, Requirements, Trust};
use crate::cli::host::kubelets;
use crate::cli::rollout::command_line::CommandLine;
use crate::cli::rollout::edit::{self, Setting};
use crate::cli::rollout::task::{Report, Task, in_pod};
use crate::cli::survey::Prober;
use crate::cli::view::Probed;
use crate::{Certificate, crypto};

/// Longer than the ten seconds for which kubeadm's unit leaves a stopped kubelet down.
const RESTART: Duration = Duration::from_secs(30);
const DIAL: Duration = Duration::from_secs(5);

pub(super) struct Kubelet<'a> {
    file: HostFile,
    node: &'a str,
    host: &'a str,
    port: u16,
    trust: Trust,
}

impl<'a> Kubelet<'a> {
    /// Takes the configuration file from the running kubelet's flags.
    pub(super) async fn find(
        task: &'a Task,
        host: &'a str,
        port: u16,
        authority: &str,
    ) -> Result<Self, Report> {
        let flags = within(RESTART, async || running_kubelet()).await.map_err(refused)?;
        if let Some(file) = flags.value("tls-cert-file") {
            return Err(Report::OwnCertificate { file: file.to_owned() });
        }
        let name = flags.value("config").map(PathBuf::from).filter(|path| path.is_absolute());
        let name = name.ok_or_else(|| {
            refused("the kubelet has no --config with an absolute path; make the change by hand")
        })?;
        let folder = name.parent().unwrap_or(Path::new("/"));
        if folder != task.folder {
            return Err(Report::Elsewhere { folder: folder.to_owned() });
        }
        let file = HostFile {
            setting: Setting::ServerTlsBootstrap,
            path: in_pod(&name),
            scratch: in_pod(folder),
            name,
        };
        let own = edit::field(&file.text().map_err(refused)?, "tlsCertFile");
        let own = own.map_err(|error| refused(error.about(file.name.display())))?;
        if let Some(own) = own.as_str().filter(|own| !own.is_empty()) {
            return Err(Report::OwnCertificate { file: own.to_owned() });
        }
        let trust = Blocks::parse(authority)
            .and_then(|blocks| Trust::new(blocks.certificates, &crypto::provider()))
            .map_err(refused)?;
        Ok(Self { file, node: &task.node, host, port, trust })
    }

    /// A node cannot always reach its own public address, so loopback stands in for it.
    async fn served(&self) -> Result<Certificate, String> {
        let prober = Prober::new(DIAL, true);
        let mut probed = prober.probe(self.host, self.port).await;
        if matches!(probed, Probed::Unreachable(_)) {
            probed = prober.probe("127.0.0.1", self.port).await;
        }
        match probed {
            Probed::Served(certificate) => Ok(certificate),
            Probed::NoCertificate(_) => Err("the kubelet has no certificate; see in `kubectl get \
                csr` whether its request was approved and signed"
                .to_owned()),
            Probed::Unreachable(cause) => Err(format!(
                "the kubelet does not answer ({cause}); see `journalctl -u kubelet` on the node"
            )),
        }
    }

    fn assess(&self, certificate: &Certificate) -> Result<(), String> {
        let now = SystemTime::now();
        let required = Requirements {
            profile: Profile::SERVING,
            node_name: Some(self.node),
            names: Names::Dialled(self.host),
            trust: Some(&self.trust),
        };
        let fault = Assessment::new(certificate, &required, now).faults(now).next();
        let Some(fault) = fault else { return Ok(()) };
        Err(format!(
            "the kubelet's certificate {fault}; if it has stored a wrong one, remove \
             kubelet-server-current.pem from its pki folder"
        ))
    }
}

impl Program for Kubelet<'_> {
    fn file(&self) -> &HostFile {
        &self.file
    }

    async fn may_turn_on(&self) -> Result<(), String> {
        Ok(())
    }

    /// With no kubelet running there is nothing to do, since the next one reads the file.
    fn reload(&self) -> Result<(), String> {
        for pid in kubelets() {
            // On SIGTERM a kubelet exits at once too, but with 0, and a unit that has
            // `Restart=on-failure` would then leave the node without one.
            match kill_process(pid, Signal::KILL) {
                Ok(()) | Err(Errno::SRCH) => {}
                Err(error) => return Err(format!("cannot signal the kubelet: {error}")),
            }
        }
        Ok(())
    }

    async fn works(&self, is_on: bool, limit: Duration) -> Result<(), String> {
        let attempt = async || {
            let certificate = self.served().await?;
            if is_on {
                self.assess(&certificate)
            } else if certificate.belongs_to(self.node) {
                Err("the kubelet still serves a certificate that it requested; see its flags and \
                     its --config-dir"
                    .to_owned())
            } else {
                Ok(())
            }
        };
        within(limit, attempt).await
    }
}

fn running_kubelet() -> Result<CommandLine, String> {
    let [pid] = kubelets()[..] else {
        return Err("the host does not run exactly one kubelet under its init".to_owned());
    };
    let bytes = std::fs::read(format!("/proc/{}/cmdline", pid.as_raw_nonzero()));
    let bytes = bytes.map_err(|error| format!("cannot read the kubelet's flags: {error}"))?;
    Ok(CommandLine::of_process(&bytes))
}
