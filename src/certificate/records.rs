//! What a certificate folder holds, as plain values. The store reads and writes them, and the
//! rotation decides what they should be.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Certificate, ClusterId, KeyedRequest, Pair};
use crate::condition::Condition;
use crate::text;

/// What is in a folder at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct FolderContents {
    /// The whole pair behind the current link.
    pub(crate) linked: Option<Pair>,
    /// The link is absolute, as only a stock kubelet writes it.
    pub(crate) is_kubelets_link: bool,
    /// There is a file for a pair or for a request, whole or damaged.
    pub(crate) has_key_files: bool,
    pub(crate) records: Records,
    /// The separate certificate and key files are wanted, and are not those of the linked pair.
    pub(crate) lacks_split_files: bool,
    /// A file that the folder was told to keep, such as the standalone CA, is missing or changed.
    pub(crate) lacks_kept_files: bool,
}

/// What a manager has to remember across a restart, besides its certificate.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Records {
    pub(crate) request: Option<PendingRequest>,
    pub(crate) refusal: Option<Refusal>,
    pub(crate) state: SavedState,
}

/// A request that is filed, or about to be.
#[derive(Clone, Debug)]
pub(crate) struct PendingRequest {
    pub(crate) keyed: KeyedRequest,
    pub(crate) since: SystemTime,
    /// The cluster as it was when the request was made. Empty if that is not known.
    pub(crate) cluster: ClusterId,
}

/// The wait after a denial or a bad answer.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) condition: Condition,
    /// How many requests in a row were refused.
    pub(crate) count: u32,
    pub(crate) until: SystemTime,
}

/// What has been learnt about the cluster. On most nodes it stays empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SavedState {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) separate_signer: Option<SeparateSigner>,
    /// The last value of the Node's renew annotation that a request was made for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) renew_annotation: Option<String>,
}

/// A cluster that was seen to sign with another CA than the one in its kubeconfig.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SeparateSigner {
    pub(crate) cluster: ClusterId,
    /// The [`Certificate::issuer_id`] of its answer, in hexadecimal.
    issuer: String,
}

impl SeparateSigner {
    pub(crate) fn new(cluster: ClusterId, answer: &Certificate) -> Self {
        Self { cluster, issuer: text::hex(&answer.issuer_id()) }
    }

    /// Whether `certificate` is from this signer, and `cluster` is still its cluster.
    pub(crate) fn accounts_for(&self, certificate: &Certificate, cluster: &ClusterId) -> bool {
        self.cluster.is_same_cluster(cluster) && self.issuer == text::hex(&certificate.issuer_id())
    }
}

/// Times are left out, as they lose precision in a file.
impl PartialEq for PendingRequest {
    fn eq(&self, other: &Self) -> bool {
        self.keyed.request.name() == other.keyed.request.name()
    }
}

/// Times are left out, as they lose precision in a file.
impl PartialEq for Refusal {
    fn eq(&self, other: &Self) -> bool {
        self.count == other.count && self.condition.reason == other.condition.reason
    }
}
