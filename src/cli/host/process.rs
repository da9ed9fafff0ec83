//! The host's processes, and what else `/proc` shows without a capability.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::cli::view::{CommandLine, Holder};

/// The unit of the times in `/proc`.
const TICK_MS: u64 = 10;
/// Allows for the rounding of a start, and is less than a Go program takes to get to its files.
const LOADING: Duration = Duration::from_millis(3 * TICK_MS);

#[derive(Clone)]
pub(super) struct Procfs {
    pub(super) folder: PathBuf,
    pub(super) booted: SystemTime,
}

#[derive(Clone)]
pub(super) struct Process {
    pub(super) pid: Pid,
    pub(super) flags: CommandLine,
    /// A file that is no newer than this is one that the process has seen.
    pub(super) loaded: SystemTime,
    pub(super) user: u32,
    parent: i32,
    after_boot: Duration,
}

impl Procfs {
    pub(super) fn of_host() -> Self {
        let (folder, now) = (PathBuf::from("/proc"), SystemTime::now());
        Self { booted: now.checked_sub(uptime(&folder)).unwrap_or(now), folder }
    }

    /// Any pod can name a process `kubelet`, but its parent is then the container's shim.
    pub(super) fn kubelets(&self) -> Vec<Process> {
        let is_the_hosts =
            |it: &Process| it.parent == 1 && [0, geteuid().as_raw()].contains(&it.user);
        self.named("kubelet").filter(is_the_hosts).collect()
    }

    pub(super) fn api_servers(&self, user: u32) -> Vec<Process> {
        self.control_plane(Holder::ApiServer).into_iter().filter(|it| it.user == user).collect()
    }

    /// A tenant's pod may run such a program too, but not on the host's network.
    pub(super) fn control_plane(&self, program: Holder) -> Vec<Process> {
        self.on_hosts_network(program.process_name())
    }

    /// The `kubelet-certs run` that has locked this folder.
    pub(super) fn sidecar(&self, folder: &fs::Metadata) -> Option<Process> {
        // `1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF`
        let (locks, inode) = (self.read("locks")?, format!(":{}", folder.ino()));
        let has_lock = |process: &Process| {
            let pid = process.pid.to_string();
            locks.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()).any(|fields| {
                matches!(fields[..], [_, "FLOCK", _, _, holder, file, ..] if holder == pid && file.ends_with(&inode))
            })
        };
        self.on_hosts_network("kubelet-certs").into_iter().find(has_lock)
    }

    /// Whether it has a file mounted that has since been replaced or deleted on the host.
    pub(super) fn has_replaced_mount(&self, process: &Process) -> bool {
        self.read(&format!("{}/mountinfo", process.pid)).is_some_and(|it| it.contains("//deleted "))
    }

    fn on_hosts_network(&self, name: &str) -> Vec<Process> {
        // Reading `ns/net` takes a capability, but each network has inodes of its own in `net`.
        let network = |process: &str| {
            fs::metadata(self.folder.join(process).join("net/dev")).ok().map(|it| it.ino())
        };
        let ours = network("self");
        let is_the_hosts = |it: &Process| ours.is_some() && network(&it.pid.to_string()) == ours;
        self.named(name).filter(is_the_hosts).collect()
    }

    /// The service that a process runs in, if process 1 is systemd.
    pub(super) fn unit_of(&self, process: &Process) -> Option<String> {
        self.read("1/comm").filter(|name| name.trim_end() == "systemd")?;
        let groups = self.read(&format!("{}/cgroup", process.pid))?;
        let path_in = |hierarchy| groups.lines().find_map(|line| line.split_once(hierarchy));
        let (_, path) = path_in(":name=systemd:").or_else(|| path_in("0::"))?;
        // In a pod's cgroup namespace the path starts with `/../..`, so only its end is of use.
        path.rsplit('/').next().filter(|name| name.ends_with(".service")).map(str::to_owned)
    }

    pub(super) fn age_of(&self, process: &Process) -> Duration {
        uptime(&self.folder).saturating_sub(process.after_boot)
    }

    pub(super) fn has_swap(&self) -> bool {
        self.read("swaps").is_some_and(|table| table.trim().lines().count() > 1)
    }

    pub(super) fn sysctl(&self, name: &str) -> Option<String> {
        Some(self.read(&format!("sys/{}", name.replace('.', "/")))?.trim().to_owned())
    }

    /// Asks about the host's mounts, since the pod's own may be read-only by choice.
    pub(super) fn is_read_only(&self, folder: &Path) -> bool {
        let table = self.read("1/mounts").unwrap_or_default();
        let mounts = table.lines().filter_map(|line| {
            let mut fields = line.split(' ');
            Some((fields.nth(1)?.replace("\\040", " "), fields.nth(1)?))
        });
        let holders = mounts.filter(|(point, _)| folder.starts_with(point));
        let innermost = holders.max_by_key(|(point, _)| point.len());
        innermost.is_some_and(|(_, options)| options.split(',').any(|option| option == "ro"))
    }

    fn named(&self, name: &str) -> impl Iterator<Item = Process> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        pids.filter_map(move |pid| self.process(Pid::from_raw(pid.try_into().ok()?)?, name))
    }

    fn process(&self, pid: Pid, name: &str) -> Option<Process> {
        // `PID (NAME) STATE PARENT ...`, and the name may itself hold brackets.
        let stat = self.read(&format!("{pid}/stat"))?;
        let (found, fields) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        if found != name || fields.starts_with('Z') {
            return None;
        }
        let field = |index| fields.split(' ').nth(index);
        let after_boot =
            Duration::from_millis(field(19)?.parse::<u64>().ok()?.checked_mul(TICK_MS)?);
        let status = self.read(&format!("{pid}/status"))?;
        let users = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        // A process that is ending has no words any more.
        let words = fs::read(self.folder.join(format!("{pid}/cmdline"))).ok();
        Some(Process {
            pid,
            flags: CommandLine::of_process(&words.filter(|words| !words.is_empty())?),
            loaded: self.booted.checked_add(after_boot + LOADING)?,
            after_boot,
            user: users.split_whitespace().next()?.parse().ok()?,
            parent: field(1)?.parse().ok()?,
        })
    }

    fn read(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.folder.join(name)).ok()?).into_owned())
    }
}

impl Process {
    pub(super) fn kill(&self) -> Result<(), Errno> {
        self.signal(Signal::KILL)
    }

    /// One that has ended already is no error.
    pub(super) fn signal(&self, signal: Signal) -> Result<(), Errno> {
        match kill_process(self.pid, signal) {
            Err(Errno::SRCH) => Ok(()),
            outcome => outcome,
        }
    }
}

fn uptime(folder: &Path) -> Duration {
    let line = fs::read_to_string(folder.join("uptime")).unwrap_or_default();
    let seconds = line.split(' ').next().and_then(|it| it.parse().ok());
    seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).unwrap_or_default()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use crate::cli::host::samples::{KUBELET_PID, Machine};

    #[test]
    fn only_the_hosts_kubelet_is_found() {
        for (name, start, expected) in [
            ("the kubelet", "(kubelet) S 1", 1),
            ("in a pod", "(kubelet) S 8990", 0),
            ("already dead", "(kubelet) Z 1", 0),
            ("ourselves", "(kubelet-certs) S 1", 0),
            ("a name that imitates the fields", "(kubelet) S 1 ) S 8990", 0),
            ("no name", "", 0),
        ] {
            let machine = Machine::new();
            machine.set_stat(KUBELET_PID, start);
            assert_eq!(machine.procfs().kubelets().len(), expected, "{name}");
        }
    }

    #[test]
    fn the_unit_is_read_from_the_end_of_the_cgroup() {
        let kubelet = Some("kubelet.service");
        for (name, init, groups, expected) in [
            ("v2", "systemd", "0::/system.slice/kubelet.service", kubelet),
            ("from a pod", "systemd", "0::/../../../system.slice/kubelet.service", kubelet),
            ("v1", "systemd", "2:cpu:/a.service\n1:name=systemd:/kubelet.service\n0::/", kubelet),
            ("moved by kubeletCgroups", "systemd", "0::/systemd/system.slice", None),
            ("in a container", "systemd", "0::/system.slice/containerd.service/a", None),
            ("under another init", "sh", "0::/system.slice/ssh.service", None),
        ] {
            let machine = Machine::new();
            machine.set_proc("1/comm", init);
            machine.set_proc(&format!("{KUBELET_PID}/cgroup"), groups);
            let procfs = machine.procfs();
            assert_eq!(procfs.unit_of(&procfs.kubelets()[0]).as_deref(), expected, "{name}");
        }
    }
}
