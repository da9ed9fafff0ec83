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
    ($($decision:ident { $($(#[doc = $doc:literal])+ $name:ident,)+ })+) => {
        /// The reason for a verdict. Each belongs to one decision.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum RulingReason {
            $($($(#[doc = $doc])+ $name,)+)+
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

            #[cfg(test)]
            fn meaning(self) -> &'static str {
                match self {
                    $($(Self::$name => concat!($($doc),+),)+)+
                }
            }
        }
    };
}

ruling_reasons! {
    Approve {
        /// The node asks only for its own names and IPs.
        OwnedByNode,
    }
    Deny {
        /// The request is not one plain PKCS#10 block, repeats an extension, or contains anything
        /// else that two parsers could read differently. Or it has no names, more than 2,000 names,
        /// or more than 16 KiB besides its names. Or its metadata has more than 32 KiB, or more
        /// than 256 entries of one kind.
        MalformedRequest,
        /// The requester is not `system:node:NAME` in the group `system:nodes`, and
        /// `--deny-non-nodes` is set.
        NotANode,
        /// The subject is not exactly `O=system:nodes` and a CN that equals the requester's name.
        WrongSubject,
        /// The request is not signed by its own key.
        BadSignature,
        /// The key is RSA of fewer than 2048 bits, ECDSA on another curve than P-256, P-384 or
        /// P-521, or of an older kind, such as DSA.
        WeakKey,
        /// The usages are not exactly digital signature and server auth, with or without key
        /// encipherment.
        WrongUsages,
        /// The request asks for the right to sign certificates.
        AsksForCA,
        /// The request has an e-mail address, a URI, or another name that is neither a DNS name nor
        /// an IP.
        ForbiddenNameType,
        /// A name is not a valid DNS name.
        MalformedName,
        /// The request names a wildcard, `kubernetes`, `kubernetes.default`, a name with an `svc`
        /// label, the IP of the `kubernetes` Service, or an IP in the service range.
        ProtectedName,
        /// A name or an IP matches `--deny-dns` or `--deny-cidr`.
        DeniedByFlag,
    }
    Wait {
        /// The approver does not know the kind of key, or cannot verify the signature's algorithm.
        /// That is so for P-521 with either crypto back end, and for ML-DSA with ring. Check the
        /// request yourself, and run `kubectl certificate approve NAME` if it is right.
        UnsupportedSignature,
        /// `--max-lifetime` is set, and the request asks for a longer lifetime or for none.
        LifetimeTooLong,
        /// The request has no IP, and `AllowDNSOnlyNodeCSR` is off.
        WaitingForIP,
        /// The requester's Node does not exist.
        NodeNotFound,
        /// The Node's status does not list one of the requested names or IPs.
        NotInNodeStatus,
        /// Another Node has an equal or better claim to one of them.
        ClaimedByAnotherNode,
        /// The request names `localhost`, or a loopback, link-local, multicast or unspecified
        /// address. Give the kubelet another with `--node-ip`. To allow one that no other Node has,
        /// name it in `--allow-dns` or `--allow-cidr`. Wide values such as `*` and `0.0.0.0/0` do
        /// not allow it.
        LocalAddress,
        /// The request names an address of the API server, and the Node has neither the label
        /// `node-role.kubernetes.io/control-plane` nor RKE1's
        /// `node-role.kubernetes.io/controlplane`. Those addresses are the API server's endpoints,
        /// the host that the approver connects to, and the server in `kube-public/cluster-info`.
        ControlPlaneAddress,
        /// An IP is outside `--allow-cidr`.
        OutsideAllowedRanges,
        /// A DNS name is not the node's name, does not have the same first label, and is not an EC2
        /// name that contains one of the node's IPs. With `--allow-dns`, its patterns replace the
        /// last two rules.
        NameNotAllowed,
        /// The evidence cannot be read, or does not give the node one of the requested names or
        /// IPs.
        NotAttested,
        /// The approver cannot read the Nodes, or the addresses of the Services and the API server.
        ClusterUnreadable,
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_have_every_verdict() {
        let mut table = "| reason | verdict | cause |\n| --- | --- | --- |\n".to_owned();
        for reason in RulingReason::ALL {
            let (name, verdict) = (reason.as_str(), reason.decision().as_str());
            table += &format!("| `{name}` | {verdict} | {} |\n", reason.meaning().trim());
        }
        crate::generated::assert_part("docs/reference/verdicts.md", "verdicts", &table);
    }
}
