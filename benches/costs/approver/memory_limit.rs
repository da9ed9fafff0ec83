//! Runs the command under a memory limit that the kernel enforces.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::process::{BINARY, Process};
use crate::harness::spawn;

/// A child of our own memory cgroup, as a container has. Where none can be made, as without root or
/// with cgroup v2, it is a limit on the data segment, which covers the heap and the stacks.
pub struct MemoryLimit {
    bytes: u64,
    cgroup: Option<PathBuf>,
}

impl MemoryLimit {
    pub fn new(bytes: u64) -> Self {
        Self { bytes, cgroup: create_cgroup(bytes) }
    }

    pub fn kind(&self) -> &'static str {
        if self.cgroup.is_some() { "a memory cgroup" } else { "RLIMIT_DATA" }
    }

    pub fn start(&self, dir: &Path, words: &str) -> Process {
        let command = match &self.cgroup {
            Some(cgroup) => {
                let members = cgroup.join("cgroup.procs");
                format!("sh -ec 'echo $$ >{}; exec {BINARY} {words}'", members.display())
            }
            None => format!("prlimit --data={} {BINARY} {words}", self.bytes),
        };
        spawn(dir, &command)
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        if let Some(cgroup) = &self.cgroup {
            let _ = fs::remove_dir(cgroup);
        }
    }
}

fn create_cgroup(bytes: u64) -> Option<PathBuf> {
    let own = fs::read_to_string("/proc/self/cgroup").ok()?;
    let (_, own) = own.lines().find_map(|line| line.split_once(":memory:"))?;
    let name = format!("kubelet-certs-{:08x}", fastrand::u32(..));
    let cgroup = PathBuf::from(format!("/sys/fs/cgroup/memory{own}/{name}"));
    fs::create_dir(&cgroup).ok()?;
    fs::write(cgroup.join("memory.limit_in_bytes"), bytes.to_string()).unwrap();
    fs::write(cgroup.join("memory.swappiness"), "0").unwrap();
    Some(cgroup)
}
