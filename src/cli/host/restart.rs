//! Has the kubelet restarted from an image with no shell: it is signalled, and its supervisor
//! starts it again.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::{Error, ErrorKind};

/// Sends the kubelet SIGTERM, and waits for its successor. Returns the two process ids.
pub(crate) async fn restart_kubelet(limit: Duration) -> Result<(Pid, Pid), Error> {
    let failed = |message: String| Error::new(ErrorKind::Io, message);
    let old = match kubelets().as_slice() {
        [only] => *only,
        found => {
            let count = found.len();
            return Err(failed(format!(
                "found {count} processes named kubelet under process 1, and need exactly one; run \
                 as root, \
                 in a pod with hostPID: true"
            )));
        }
    };
    kill_process(old, Signal::TERM).map_err(|error| {
        failed(format!(
            "cannot signal the kubelet: {error}; run as root, unconfined by AppArmor and SELinux"
        ))
    })?;
    let successor = async {
        loop {
            match kubelets().into_iter().find(|pid| *pid != old) {
                Some(new) => return (old, new),
                None => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    };
    tokio::time::timeout(limit, successor).await.map_err(|_| {
        failed(
            "the kubelet was stopped and has not come back; give its unit Restart=always, and \
            start it"
                .into(),
        )
    })
}

/// Any pod can name a process `kubelet`, but its parent is then the container's shim.
pub(crate) fn kubelets() -> Vec<Pid> {
    let own_user = rustix::process::geteuid().as_raw();
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let kubelet = |process: fs::DirEntry| {
        let pid = Pid::from_raw(process.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read_to_string(process.path().join("stat")).ok()?;
        (is_supervised_kubelet(&stat) && process.metadata().ok()?.uid() == own_user).then_some(pid)
    };
    processes.filter_map(kubelet).collect()
}

/// `stat` is `PID (NAME) STATE PARENT ...`, and the name may itself hold brackets.
fn is_supervised_kubelet(stat: &str) -> bool {
    let parts = stat.split_once(" (").and_then(|(_, rest)| rest.rsplit_once(") "));
    parts.is_some_and(|(name, rest)| {
        let mut fields = rest.split(' ');
        name == "kubelet" && fields.next() != Some("Z") && fields.next() == Some("1")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_hosts_kubelet_is_signalled() {
        for (name, stat, expected) in [
            ("the kubelet", "812 (kubelet) S 1 812 812", true),
            ("in a pod", "9000 (kubelet) S 8990 9000 9000", false),
            ("already dead", "812 (kubelet) Z 1 812 812", false),
            ("ourselves", "77 (kubelet-certs) S 1 77 77", false),
            ("a name that imitates the fields", "9000 (kubelet) S 1 ) S 8990 9000", false),
            ("empty", "", false),
        ] {
            assert_eq!(super::is_supervised_kubelet(stat), expected, "{name}");
        }
    }
}
