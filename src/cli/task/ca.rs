//! What an agent does for a change of CA, and what it reports of its node.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::authorities::{Authorities, Ca, Cas, Pem};
use super::renewal::Renewed;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CaTask {
    pub(crate) authorities: Authorities,
    pub(crate) work: CaWork,
}

/// A kubelet takes only the first three.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum CaWork {
    /// Changes nothing.
    Look,
    /// Has every file and program trust just these. A CA that is dropped loses its key too.
    Trust { cas: Cas, restart: Option<ApiServerRestart> },
    /// Replaces the certificates of the other CA. A control plane then signs with this one.
    Issue(Ca),
    /// Makes the new CA, and keeps its key on the node.
    Make { lifetime: Duration },
    /// Makes a secret with which the node can receive a key.
    Offer,
    /// Encrypts a CA's key for the node that has made this offer.
    Seal { ca: Ca, recipient: String },
    /// Decrypts a CA's key, and keeps it.
    Keep { ca: Ca, sealed: String },
    /// Signs a certificate that says the same as `like`, and ends with it, for this base64 key.
    Certify { ca: Ca, like: Pem, public_key: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ApiServerRestart {
    /// No other server takes over.
    pub(crate) is_alone: bool,
}

/// Where a kubelet or a control plane stands. What a program may still hold from a file that has
/// since changed is not known, and so counts as the worst that it could be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Standing {
    /// Those that every file and program trusts.
    pub(crate) trusted: Cas,
    /// Those that any of them does.
    pub(crate) known: Cas,
    /// Those that are behind a certificate in use, or that it signs with.
    pub(crate) needed: Cas,
    /// Those whose keys it has.
    pub(crate) keys: Cas,
    /// Those that its API server goes by. None, if that has to be restarted.
    pub(crate) api_server: Cas,
    /// It has files that serve only the change.
    pub(crate) has_spares: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CaReport {
    /// As it was read after the work.
    pub(crate) standing: Standing,
    pub(crate) product: Product,
}

/// What the work has yielded. None of it is secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Product {
    #[default]
    Nothing,
    Renewed(Renewed),
    /// The new CA, and the old one's signature of it.
    Endorsed {
        new: Pem,
        endorsement: String,
    },
    Recipient(String),
    Sealed(String),
    Certificate(Pem),
}

impl Standing {
    /// For a node that has not been read yet.
    pub(crate) const UNKNOWN: Self = Self {
        trusted: Cas::NONE,
        known: Cas::BOTH,
        needed: Cas::BOTH,
        keys: Cas::BOTH,
        api_server: Cas::NONE,
        has_spares: true,
    };

    /// Whether nothing of this work is left to do.
    pub(crate) fn has_done(&self, work: &CaWork) -> bool {
        match *work {
            CaWork::Trust { cas, .. } => {
                self.trusted == cas && self.known == cas && (cas == Cas::BOTH || !self.has_spares)
            }
            CaWork::Issue(ca) => !self.needed.has(ca.other()),
            CaWork::Make { .. } => self.keys.has(Ca::New),
            CaWork::Keep { ca, .. } => self.keys.has(ca),
            _ => true,
        }
    }

    /// As it would be if this work went well.
    pub(crate) fn after(self, work: &CaWork) -> Self {
        match *work {
            CaWork::Trust { cas, .. } => Self {
                trusted: cas,
                known: cas,
                api_server: cas,
                keys: self.keys & cas,
                has_spares: cas == Cas::BOTH,
                ..self
            },
            CaWork::Issue(ca) => Self { needed: ca.into(), ..self },
            CaWork::Make { .. } => Self { keys: self.keys | Ca::New.into(), ..self },
            CaWork::Keep { ca, .. } => Self { keys: self.keys | ca.into(), ..self },
            _ => self,
        }
    }
}

impl Product {
    /// Whether an honest agent could give it for this work.
    pub(super) fn answers(&self, work: &CaWork) -> bool {
        matches!(
            (self, work),
            (Self::Nothing, CaWork::Look | CaWork::Trust { .. } | CaWork::Keep { .. })
                | (Self::Renewed(_), CaWork::Issue(_))
                | (Self::Endorsed { .. }, CaWork::Make { .. } | CaWork::Keep { .. })
                | (Self::Recipient(_), CaWork::Offer)
                | (Self::Sealed(_), CaWork::Seal { .. })
                | (Self::Certificate(_), CaWork::Certify { .. })
        )
    }
}
