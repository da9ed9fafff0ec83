//! The one way to restart the host's kubelet, from an image with no shell.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::Pid;

use super::process::{Process, Procfs};
use super::systemd::Systemd;
use super::unit::USUAL_UNIT;
use crate::cli::task::SYSTEMD_SOCKET;
use crate::{Error, ErrorKind};

/// Whatever keeps the kubelet running. It is found while there is a kubelet, so that it can also
/// start one that keeps failing.
pub(super) struct Supervisor {
    procfs: Procfs,
    unit: Option<String>,
    socket: PathBuf,
}

/// Restarts the kubelet, and waits for its successor. Returns the two process ids.
pub(crate) async fn restart_kubelet(limit: Duration) -> Result<(Pid, Pid), Error> {
    let failed = |message: String| Error::new(ErrorKind::Io, message);
    let procfs = Procfs::of_host();
    let kubelets = procfs.kubelets();
    let [old] = kubelets.as_slice() else {
        return Err(failed(format!(
            "found {} processes named kubelet under process 1, and need exactly one; run as root, \
             in a pod with hostPID: true",
            kubelets.len()
        )));
    };
    Supervisor::of(old, &procfs, Path::new(SYSTEMD_SOCKET)).restart().await.map_err(failed)?;
    let successor = async {
        loop {
            match procfs.kubelets().into_iter().find(|it| it.pid != old.pid) {
                Some(new) => return (old.pid, new.pid),
                None => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    };
    tokio::time::timeout(limit, successor).await.map_err(|_| {
        let cure = "give its unit Restart=always, and start it";
        failed(format!("the kubelet was stopped and has not come back; {cure}"))
    })
}

pub(crate) fn kubelets() -> Vec<Pid> {
    Procfs::of_host().kubelets().iter().map(|it| it.pid).collect()
}

impl Supervisor {
    pub(super) fn of(kubelet: &Process, procfs: &Procfs, socket: &Path) -> Self {
        Self { procfs: procfs.clone(), unit: procfs.unit_of(kubelet), socket: socket.to_owned() }
    }

    /// For a kubelet that does not run.
    pub(super) fn of_usual_unit(procfs: &Procfs, socket: &Path) -> Self {
        Self {
            procfs: procfs.clone(),
            unit: Some(USUAL_UNIT.to_owned()),
            socket: socket.to_owned(),
        }
    }

    /// Sets the restart going. systemd starts the kubelet at once if it is asked to, and only after
    /// `RestartSec` if the kubelet is signalled.
    pub(super) async fn restart(&self) -> Result<(), String> {
        if let Some(unit) = &self.unit {
            match Systemd::connect(&self.socket).await {
                Ok(mut systemd) => {
                    return systemd.restart(unit).await.map_err(|error| {
                        format!("systemd does not restart {unit}: {error}; see `systemctl status`")
                    });
                }
                Err(error) => {
                    tracing::info!("systemd cannot be reached ({error}), so the kubelet is killed");
                }
            }
        }
        // On SIGTERM a kubelet exits with 0, and `Restart=on-failure` would not start another.
        self.procfs.kubelets().iter().try_for_each(Process::kill).map_err(|error| {
            format!(
                "cannot signal the kubelet: {error}; run as root, unconfined by AppArmor and SELinux"
            )
        })
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::UnixListener;

    use super::*;
    use crate::cli::host::samples::Machine;
    use crate::cli::host::systemd::mock;

    #[tokio::test]
    async fn the_kubelet_is_killed_only_if_systemd_cannot_be_reached() {
        let both = ["kubelet.service", "kubelet.service replace"];
        for (name, listens, refusal) in [
            ("systemd restarts it", true, None),
            ("systemd refuses", true, Some("Unit is masked.")),
            ("no socket", false, None),
        ] {
            let machine = Machine::empty();
            let mut kubelet = machine.spawn("kubelet", "/usr/bin/kubelet");
            let (procfs, socket) = (machine.procfs(), machine.path("/socket"));
            let supervisor = Supervisor::of(&procfs.kubelets()[0], &procfs, &socket);
            if listens {
                let systemd = mock::serve(UnixListener::bind(&socket).unwrap(), refusal);
                let (outcome, calls) = tokio::join!(supervisor.restart(), systemd);
                assert_eq!(calls, both, "{name}");
                assert_eq!(outcome.is_err(), refusal.is_some(), "{name}");
                assert!(outcome.err().unwrap_or_default().contains(refusal.unwrap_or_default()));
            } else {
                supervisor.restart().await.unwrap();
            }
            assert_eq!(kubelet.was_killed(), !listens, "{name}");
        }
    }
}
