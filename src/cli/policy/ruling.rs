//! What the policy says about a request, and why.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Approve,
    /// The request can never become right.
    Deny,
    /// The Node may catch up, or a flag could allow it.
    Wait,
}

impl Decision {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Deny => "deny",
            Self::Wait => "wait",
        }
    }
}

macro_rules! ruling_reasons {
    ($($decision:ident: $($name:ident),+;)+) => {
        /// The reason for a verdict. Each belongs to one decision.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum RulingReason {
            $($($name,)+)+
        }

        impl RulingReason {
            pub(crate) const ALL: &[Self] = &[$($(Self::$name,)+)+];

            pub(crate) fn as_str(self) -> &'static str {
                match self {
                    $($(Self::$name => stringify!($name),)+)+
                }
            }

            pub(crate) fn decision(self) -> Decision {
                match self {
                    $($(Self::$name)|+ => Decision::$decision,)+
                }
            }
        }
    };
}

ruling_reasons! {
    Approve: OwnedByNode;
    Deny: MalformedRequest, NotANode, WrongSubject, BadSignature, WeakKey, WrongUsages, AsksForCA,
        ForbiddenNameType, MalformedName, ProtectedName, DeniedByFlag;
    Wait: UnsupportedSignature, LifetimeTooLong, WaitingForIP, NodeNotFound, NotInNodeStatus,
        ClaimedByAnotherNode, LocalAddress, ControlPlaneAddress, OutsideAllowedRanges, NameNotAllowed,
        NotAttested, ClusterUnreadable;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ruling {
    pub(crate) reason: RulingReason,
    /// Safe to print.
    pub(crate) message: String,
}

impl Ruling {
    pub(crate) fn new(reason: RulingReason, message: impl AsRef<str>) -> Self {
        Self { reason, message: crate::text::printable(message.as_ref()) }
    }

    pub(crate) fn decision(&self) -> Decision {
        self.reason.decision()
    }
}

impl fmt::Display for Ruling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason.as_str(), self.message)
    }
}
