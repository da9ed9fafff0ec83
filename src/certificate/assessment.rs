//! Whether a certificate is good for this node, at this address, under this CA, now.
//!
//! This is the only place that answers that. The manager and every command call it, so they cannot
//! disagree about one certificate.

use std::fmt;
use std::time::SystemTime;

use super::{Certificate, ChainError, Name, Objection, Profile, VerifyChain, uncovered};
use crate::{Reason, text};

/// What a certificate is held to. Whatever is not known is not checked.
pub(crate) struct Requirements<'a> {
    pub(crate) profile: &'static Profile,
    /// The node that its subject has to name.
    pub(crate) node_name: Option<&'a str>,
    pub(crate) names: Names<'a>,
    /// The CAs that it has to chain to.
    pub(crate) trust: Option<&'a dyn VerifyChain>,
}

/// The names that a certificate has to have.
#[derive(Clone, Copy)]
pub(crate) enum Names<'a> {
    /// Each of these, as a request lists them.
    Listed(&'a [Name]),
    /// One that matches the host that a client dials.
    #[cfg_attr(not(any(test, feature = "kube")), expect(dead_code, reason = "nothing is dialled"))]
    Dialled(&'a str),
}

/// One thing that is wrong with a certificate. It displays as the rest of a sentence that starts
/// with "the certificate".
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fault {
    /// Its subject is not this node's.
    WrongSubject {
        subject: String,
    },
    /// It is the self-signed pair that only lets a kubelet start.
    Placeholder,
    /// It is the self-signed pair that a kubelet makes when it is given none.
    KubeletDefault,
    /// It is from the standalone CA, which is not the CA in question.
    Standalone,
    OutsideValidity {
        not_before: SystemTime,
        not_after: SystemTime,
    },
    WrongPurpose {
        profile: &'static Profile,
    },
    /// Go refuses it, or one of its intermediates, whatever CA it trusts.
    Malformed {
        cause: Objection,
    },
    UntrustedIssuer {
        issuer: String,
        cause: Objection,
    },
    NamesMissing(Vec<Name>),
    HostNotCovered {
        host: String,
        names: Vec<Name>,
    },
    /// This build cannot tell whether it chains to the CA.
    Undetermined {
        cause: String,
    },
}

/// Everything that is wrong with one certificate. Signatures are checked once, when it is made,
/// and the dates each time that it is asked.
#[derive(Clone, Debug)]
pub(crate) struct Assessment {
    /// Faults that say what the certificate is. They explain a date that has passed, too.
    origin: Vec<Fault>,
    not_before: SystemTime,
    not_after: SystemTime,
    /// Faults in what it says.
    content: Vec<Fault>,
}

impl Assessment {
    pub(crate) fn new(
        certificate: &Certificate,
        required: &Requirements<'_>,
        now: SystemTime,
    ) -> Self {
        let mut origin = Vec::new();
        let is_for_this_node = required.node_name.is_none_or(|name| certificate.belongs_to(name));
        // A placeholder names no node.
        if !is_for_this_node && !certificate.is_placeholder() {
            origin.push(Fault::WrongSubject { subject: certificate.subject().to_owned() });
        }

        let chain = required.trust.map(|trust| trust.verify(certificate, required.profile, now));
        // Whoever puts one of these in a CA bundle has chosen to trust it.
        let stand_in = stand_in(certificate).filter(|_| chain != Some(Ok(())));
        let is_stand_in = stand_in.is_some();
        origin.extend(stand_in);

        let mut content = Vec::new();
        let mut undetermined = None;
        let is_for_purpose = certificate.allows(required.profile);
        if !is_for_purpose {
            content.push(Fault::WrongPurpose { profile: required.profile });
        }
        match (certificate.syntax(), chain.filter(|_| !is_stand_in)) {
            (Err(ChainError::Untrusted(cause)), _) => content.push(Fault::Malformed { cause }),
            (_, Some(Err(ChainError::Untrusted(cause)))) if is_for_purpose => {
                let issuer = certificate.issuer().to_owned();
                content.push(Fault::UntrustedIssuer { issuer, cause });
            }
            (_, Some(Err(ChainError::Undetermined(cause)))) => {
                undetermined = Some(Fault::Undetermined { cause });
            }
            _ => {}
        }
        content.extend(name_fault(certificate, required.names));
        // Last, so that it never hides a fault that is certain.
        content.extend(undetermined);

        Self {
            origin,
            not_before: certificate.not_before(),
            not_after: certificate.not_after(),
            content,
        }
    }

    /// The faults at `now`, with the root cause first.
    pub(crate) fn faults(&self, now: SystemTime) -> impl Iterator<Item = Fault> {
        let Self { not_before, not_after, .. } = *self;
        let is_in_date = (not_before..=not_after).contains(&now);
        let dates = (!is_in_date).then_some(Fault::OutsideValidity { not_before, not_after });
        self.origin.iter().cloned().chain(dates).chain(self.content.iter().cloned())
    }

    /// The faults that time does not change.
    pub(crate) fn lasting_faults(&self) -> impl Iterator<Item = &Fault> {
        self.origin.iter().chain(&self.content)
    }
}

impl Fault {
    pub(crate) fn reason(&self) -> Reason {
        match self {
            // Neither is served as this node's certificate, so it has none.
            Self::WrongSubject { .. } | Self::Placeholder => Reason::NoCertificate,
            Self::KubeletDefault | Self::Standalone | Self::UntrustedIssuer { .. } => {
                Reason::UntrustedIssuer
            }
            Self::OutsideValidity { .. } => Reason::Expired,
            Self::WrongPurpose { .. } | Self::Malformed { .. } => Reason::BadCertificate,
            Self::NamesMissing(_) | Self::HostNotCovered { .. } => Reason::NameNotCovered,
            Self::Undetermined { .. } => Reason::Undetermined,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongSubject { subject } => {
                write!(f, "has the subject {}, which is not this node's", text::quoted(subject))
            }
            Self::Placeholder => f.write_str("is only a self-signed placeholder"),
            Self::KubeletDefault => f.write_str("is the kubelet's self-signed default"),
            Self::Standalone => f.write_str("is from the standalone CA"),
            Self::OutsideValidity { not_before, not_after } => {
                let [from, to] = [*not_before, *not_after].map(text::time);
                write!(f, "is valid only from {from} to {to}")
            }
            Self::WrongPurpose { profile } => write!(f, "is not for {}", profile.purpose.name),
            Self::Malformed { cause } => write!(f, "is refused by Go's clients for {cause}"),
            Self::UntrustedIssuer { issuer, cause } => {
                let issuer = text::quoted(issuer);
                write!(f, "is issued by {issuer}, and does not chain to the CA ({cause})")
            }
            Self::NamesMissing(names) => write!(f, "lacks {}", text::list(names)),
            Self::HostNotCovered { host, names } => {
                write!(f, "is valid for {}, not {host}", text::list(names))
            }
            Self::Undetermined { cause } => write!(f, "cannot be judged by this build ({cause})"),
        }
    }
}

/// Recognises the certificates that are made on the node, for want of one from a cluster.
fn stand_in(certificate: &Certificate) -> Option<Fault> {
    if certificate.is_placeholder() {
        Some(Fault::Placeholder)
    } else if certificate.is_kubelet_default() {
        Some(Fault::KubeletDefault)
    } else if certificate.is_standalone() {
        Some(Fault::Standalone)
    } else {
        None
    }
}

fn name_fault(certificate: &Certificate, names: Names<'_>) -> Option<Fault> {
    match names {
        Names::Listed(listed) => {
            let missing = uncovered(listed, certificate.names());
            let missing = missing.into_iter().cloned().collect::<Vec<_>>();
            (!missing.is_empty()).then_some(Fault::NamesMissing(missing))
        }
        Names::Dialled(host) => (!certificate.covers(host)).then(|| Fault::HostNotCovered {
            host: text::printable(host),
            names: certificate.names().to_vec(),
        }),
    }
}

#[cfg(test)]
mod tests;
