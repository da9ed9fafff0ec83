//! A cluster in memory: its CAs, an approver and a signer.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use crate::certificate::{
    ChainError, ClusterId, KeyedRequest, Pair, Profile, Unsigned, VerifyChain, samples,
};
use crate::rotation::{Authorities, Reply, Stage};
use crate::{Certificate, Error, Name};

/// Each CA is only a name.
#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    /// The CAs in its kubeconfig.
    pub(crate) bundle: Bundle,
    /// The CA that signs serving certificates, which need not be in the bundle.
    pub(crate) signer: String,
    pub(crate) lifetime: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Bundle(pub(crate) Vec<String>);

/// A request that a cluster has.
pub(crate) struct Filed {
    pub(crate) request: KeyedRequest,
    pub(crate) state: State,
    pub(crate) cluster: Cluster,
    /// When the approver or the signer next looks at it.
    pub(crate) ripe_at: Duration,
}

#[derive(Clone, Debug)]
pub(crate) enum State {
    Waiting(Stage),
    Ended(Reply),
}

/// How the approver and the signer act.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Behaviour {
    Prompt,
    NeverApproves,
    NeverSigns,
    Denies,
    Fails,
    AnswersRubbish,
    DropsAName,
    /// Answers start this many seconds from now.
    Misdates(i64),
    /// The signer's CA has half a minute left.
    CutsShort,
}

impl Behaviour {
    pub(super) const FAULTY: [Self; 10] = [
        Self::NeverApproves,
        Self::NeverSigns,
        Self::Denies,
        Self::Fails,
        Self::AnswersRubbish,
        Self::DropsAName,
        Self::Misdates(-400 * 86_400),
        Self::Misdates(86_400),
        Self::Misdates(200),
        Self::CutsShort,
    ];
}

impl Cluster {
    pub(crate) fn new(rng: &mut Rng, lifetime: Duration, has_separate_signer: bool) -> Self {
        let ca = format!("CA {}", rng.u32(..));
        let signer = if has_separate_signer { format!("signer beside {ca}") } else { ca.clone() };
        Self { bundle: Bundle(vec![ca]), signer, lifetime }
    }

    pub(super) fn id(&self) -> ClusterId {
        ClusterId(self.bundle.0.iter().cloned().collect())
    }

    pub(super) fn authorities(&self) -> Authorities {
        Authorities(Arc::new(self.bundle.clone()))
    }

    pub(super) fn has_separate_signer(&self) -> bool {
        !self.bundle.0.contains(&self.signer)
    }

    /// Whether the cluster's own clients would take it for one of their kubelets'.
    pub(crate) fn trusts(&self, certificate: &Certificate) -> bool {
        let mut authorities = self.bundle.0.iter().chain([&self.signer]);
        authorities.any(|ca| ca == certificate.issuer())
    }
}

impl VerifyChain for Bundle {
    fn verify(
        &self,
        certificate: &Certificate,
        _: &Profile,
        _: SystemTime,
    ) -> Result<(), ChainError> {
        let is_known = self.0.iter().any(|ca| ca == certificate.issuer());
        is_known.then_some(()).ok_or(ChainError::Untrusted("unknown issuer".into()))
    }
}

impl Filed {
    /// Lets the approver or the signer look at it. Returns whether it did anything.
    pub(super) fn advance(&mut self, behaviour: Behaviour, now: SystemTime, rng: &mut Rng) -> bool {
        let (request, lifetime) = (&self.request.request, self.cluster.lifetime);
        let mut issue = |names: &[Name], not_before, lifetime| {
            State::Ended(Reply::Issued(Ok(pair(Unsigned {
                serial: rng.u64(..),
                node_name: request.node_name(),
                issuer: &self.cluster.signer,
                names,
                public_key: request.public_key(),
                not_before,
                not_after: not_before + lifetime,
            }))))
        };
        let backdating = Duration::from_mins(5);
        self.state = match (&self.state, behaviour) {
            (State::Ended(_), _) => return false,
            (State::Waiting(Stage::AwaitingApproval), _) => match behaviour {
                Behaviour::NeverApproves => return false,
                Behaviour::Denies => State::Ended(Reply::Denied("no".into())),
                _ => State::Waiting(Stage::AwaitingSignature),
            },
            (_, Behaviour::NeverSigns) => return false,
            (_, Behaviour::Fails) => State::Ended(Reply::Failed("no".into())),
            (_, Behaviour::AnswersRubbish) => {
                State::Ended(Reply::Issued(Err(Error::invalid("rubbish"))))
            }
            (_, Behaviour::DropsAName) => {
                issue(request.names().get(1..).unwrap_or_default(), now, lifetime)
            }
            (_, Behaviour::Misdates(seconds)) => {
                issue(request.names(), shift(now, seconds), lifetime)
            }
            (_, Behaviour::CutsShort) => {
                issue(request.names(), now - backdating, backdating + Duration::from_secs(30))
            }
            _ => issue(request.names(), now - backdating, backdating + lifetime),
        };
        true
    }
}

/// Nothing here signs or verifies, so one real key serves every pair and every request.
pub(super) static SAMPLE: LazyLock<Pair> =
    LazyLock::new(|| samples::issue(&[], SystemTime::UNIX_EPOCH, Duration::from_secs(1)));

pub(crate) fn pair(certificate: Unsigned<'_>) -> Pair {
    Pair { certificate: certificate.into(), ..SAMPLE.clone() }
}

pub(crate) fn shift(time: SystemTime, seconds: i64) -> SystemTime {
    let by = Duration::from_secs(seconds.unsigned_abs());
    if seconds < 0 { time - by } else { time + by }
}
