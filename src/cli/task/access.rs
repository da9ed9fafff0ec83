//! What a pod may touch on its node.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A path of the host is mounted below this folder.
pub(crate) const ROOT_IN_POD: &str = "/host";
/// Where systemd listens for root, on the host.
pub(crate) const SYSTEMD_SOCKET: &str = "/run/systemd/private";

/// Every pod runs as root and sees the host's processes and network. This is what it has besides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Access {
    /// Files and folders that are mounted read-only. Each has to exist.
    pub(crate) reads: BTreeSet<PathBuf>,
    /// Folders that it can write to.
    pub(crate) writes: BTreeSet<PathBuf>,
    pub(crate) capabilities: BTreeSet<Capability>,
    /// It has [`SYSTEMD_SOCKET`], to have the kubelet restarted.
    pub(crate) uses_systemd: bool,
}

/// The Linux capabilities that a change can need, by their names in a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Capability {
    /// To give a new file the owner of the old one.
    Chown,
    /// To read or write what is not root's.
    DacOverride,
    /// To set the mode of a file that is not root's.
    Fowner,
    /// To signal a process that is not root's.
    Kill,
}

impl Access {
    /// For a first look at a node, whose files may be anybody's. It can write nothing.
    /// `/usr` has the kubelet's program and its packaged unit.
    pub(crate) fn for_inspection() -> Self {
        Self {
            reads: ["/etc", "/usr", "/var/lib/kubelet"].map(PathBuf::from).into(),
            capabilities: [Capability::DacOverride].into(),
            ..Self::default()
        }
    }
}

impl Capability {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Chown => "CHOWN",
            Self::DacOverride => "DAC_OVERRIDE",
            Self::Fowner => "FOWNER",
            Self::Kill => "KILL",
        }
    }
}
