//! A change of the cluster's CA: its record, and what a plan sees of it besides.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::cli::task::{Authorities, Ca, Cas, Pem};
use crate::{clock, text};

/// The key of `cluster-info` that has the old CA's signature of the new one.
pub(crate) const ENDORSEMENT_KEY: &str = "kubelet-certs-next-ca";

/// It is a part of the journal, so every later release has to be able to read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CaChange {
    #[serde(flatten)]
    pub(crate) progress: CaProgress,
    pub(crate) authorities: Authorities,
    pub(crate) endorsement: Option<String>,
    /// The UIDs of the Nodes that were seen to trust both CAs.
    pub(crate) prepared: BTreeSet<String>,
    /// From when a pod that starts has both CAs, in Unix seconds by the API server's clock.
    pub(crate) prepared_at: Option<i64>,
    /// The new CA may have signed something.
    pub(crate) has_switched: bool,
    /// `finish` or `abort` has begun to drop a CA.
    pub(crate) is_dropping: bool,
    /// From when a pod that starts lacks that CA.
    pub(crate) dropped_at: Option<i64>,
    /// The names of the nodes that the latest stage has left out.
    pub(crate) given_up: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CaProgress {
    /// The latest one that was begun.
    pub(crate) stage: CaStage,
    pub(crate) is_complete: bool,
    /// When it was begun or completed, in Unix seconds.
    pub(crate) since: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum CaStage {
    Prepare,
    Switch,
    Finish,
    Abort,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CaView {
    /// When this was read, in Unix seconds by the API server's clock.
    pub(crate) now: i64,
    /// The CAs that a joining node gets, as PEM. `None` if `cluster-info` has none.
    pub(crate) for_joiners: Option<String>,
    pub(crate) endorsement: Option<String>,
    /// The CAs of `extension-apiserver-authentication`.
    pub(crate) for_clients: String,
    /// The Secret of `kubeadm init --upload-certs` exists.
    pub(crate) has_uploaded_certs: bool,
    pub(crate) addon_pods: Vec<AddonPod>,
    /// The addresses of the API servers that answer.
    pub(crate) api_servers: Vec<String>,
    pub(crate) this_run: Handed,
}

/// What one step of a run hands to a later one. A run that is killed makes it again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Handed {
    /// The new CA, and its endorsement.
    pub(crate) endorsed: Option<(Pem, String)>,
    /// By node, the public key with which it can receive a CA's key.
    pub(crate) recipients: BTreeMap<String, String>,
    /// By that public key.
    pub(crate) sealed: BTreeMap<String, String>,
    pub(crate) callers_certificate: Option<Pem>,
    pub(crate) has_written_kubeconfig: bool,
    /// What the namespaces were seen to give their pods.
    pub(crate) published: Option<Cas>,
    /// The kubelets that were last seen before a signer changed. They may have renewed meanwhile.
    pub(crate) seen_too_early: BTreeSet<String>,
}

/// A pod of one of kubeadm's addons, which read the CA only when they start.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AddonPod {
    pub(crate) addon: KubeadmAddon,
    pub(crate) name: String,
    pub(crate) node: String,
    /// In Unix seconds.
    pub(crate) started: i64,
    pub(crate) is_ready: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum KubeadmAddon {
    KubeProxy,
    CoreDns,
}

impl CaChange {
    /// Whether this stage may have work to do in it. A node that was given up can come back.
    pub(crate) fn is_open_to(&self, stage: CaStage) -> bool {
        !self.progress.has_ended() || (stage == self.progress.stage && !self.given_up.is_empty())
    }
}

impl CaProgress {
    /// The cluster has one CA again.
    pub(crate) fn has_ended(&self) -> bool {
        self.is_complete && self.stage >= CaStage::Finish
    }

    /// The stage to run next, unless it has ended.
    pub(crate) fn next(&self) -> Option<CaStage> {
        match (self.stage, self.is_complete) {
            (stage, false) => Some(stage),
            (CaStage::Prepare, true) => Some(CaStage::Switch),
            (CaStage::Switch, true) => Some(CaStage::Finish),
            (CaStage::Finish | CaStage::Abort, true) => None,
        }
    }

    /// A clause that says where it stands.
    pub(crate) fn describe(&self, now: SystemTime) -> String {
        let (stage, since) = (self.stage, text::moment(clock::from_unix(self.since), now));
        if self.is_complete {
            format!("`rotate-ca {stage}` was completed at {since}")
        } else {
            format!("`rotate-ca {stage}` was begun at {since}, and is not complete")
        }
    }
}

impl CaStage {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Prepare => "prepare",
            Self::Switch => "switch",
            Self::Finish => "finish",
            Self::Abort => "abort",
        }
    }

    /// The CA that it heads for.
    pub(crate) fn goal(self) -> Ca {
        if self == Self::Abort { Ca::Old } else { Ca::New }
    }
}

impl fmt::Display for CaStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl KubeadmAddon {
    pub(crate) const ALL: [Self; 2] = [Self::KubeProxy, Self::CoreDns];

    /// Its pods' `k8s-app`.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::KubeProxy => "kube-proxy",
            Self::CoreDns => "kube-dns",
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::KubeProxy => "kube-proxy",
            Self::CoreDns => "CoreDNS",
        }
    }
}
