//! What a dial says about how the kubelet gets its certificate. It decides, and does no I/O.

use std::path::Path;

use crate::cli::view::Probed;
use crate::condition::Condition;
use crate::{Certificate, Reason, text};

/// How the kubelet stands to the stored certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KubeletState {
    ServesStored,
    /// It serves one that we stored earlier, so a restart brings it up to date.
    Stale,
    /// It serves one that was never in our file, so a restart may change nothing.
    IgnoresFile,
    /// It has `serverTLSBootstrap`, and waits for the answer to a request of its own.
    RequestsItsOwn,
    /// The dial showed nothing.
    Unknown,
}

/// `earlier` are the certificates that are known to have been in our file.
pub(super) fn state_of(
    probed: &Probed,
    stored: &Certificate,
    earlier: &[Certificate],
) -> KubeletState {
    match probed {
        Probed::Served(served) if served.fingerprint() == stored.fingerprint() => {
            KubeletState::ServesStored
        }
        Probed::Served(served) => {
            let is_made_here = served.is_placeholder() || served.is_standalone();
            if is_made_here || earlier.contains(served) {
                KubeletState::Stale
            } else {
                KubeletState::IgnoresFile
            }
        }
        // A kubelet that reads a file does not start without it, and so never sends this alert.
        Probed::NoCertificate(cause) if cause.contains("InternalError") => {
            KubeletState::RequestsItsOwn
        }
        _ => KubeletState::Unknown,
    }
}

/// The same in words. `file` is where the stored pair is.
pub(super) fn describe(
    probed: &Probed,
    state: KubeletState,
    address: &str,
    file: &Path,
) -> Condition {
    let found =
        |reason, what: &str| Condition::new(reason, format!("the kubelet at {address} {what}"));
    match probed {
        Probed::Served(served) => {
            let (issuer, end) = (text::quoted(served.issuer()), text::time(served.not_after()));
            let other = format!("serves another certificate, from {issuer} until {end}");
            match state {
                KubeletState::ServesStored if served.is_placeholder() => {
                    found(Reason::NoCertificate, "serves the placeholder")
                        .with_cure("It is handed the real certificate once that is issued.")
                }
                KubeletState::ServesStored => found(Reason::Ready, "serves the stored certificate"),
                KubeletState::IgnoresFile => {
                    let what = format!("{other}, and does not read {}", file.display());
                    found(Reason::StaleCertificate, &what).with_cure(
                        "Set tlsCertFile and tlsPrivateKeyFile to that file in the kubelet's \
                         configuration, and restart the kubelet.",
                    )
                }
                _ => found(Reason::StaleCertificate, &other).with_cure("Restart the kubelet."),
            }
        }
        Probed::NoCertificate(_) if state == KubeletState::RequestsItsOwn => {
            let what = "has serverTLSBootstrap and waits for a certificate of its own, so it is left alone";
            found(Reason::NoCertificate, what).with_cure(
                "Approve its request, and stop kubelet-certs on this node or turn that setting off.",
            )
        }
        Probed::NoCertificate(cause) => {
            found(Reason::NoCertificate, &format!("serves no certificate: {cause}"))
                .with_cure("Check that --kubelet-addr is the kubelet's HTTPS port.")
        }
        Probed::Unreachable(cause) => {
            found(Reason::Unreachable, &format!("cannot be dialled: {cause}")).with_cure(
                "Check that the kubelet is running, and that --kubelet-addr is its address.",
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::KubeletState::*;
    use super::*;
    use crate::certificate::Unsigned;

    #[test]
    fn only_a_certificate_that_was_ours_is_stale() {
        let issued = |serial, issuer, node_name| {
            let (not_before, not_after) =
                (SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + Duration::from_hours(1));
            let unsigned = Unsigned {
                serial,
                issuer,
                node_name,
                names: &[],
                public_key: &[],
                not_before,
                not_after,
            };
            Certificate::from(unsigned)
        };
        let (stored, handed) = (issued(1, "cluster", "a"), issued(2, "former cluster", "a"));
        let alert = |name: &str| Probed::NoCertificate(format!("received fatal alert: {name}"));
        for (name, probed, expected) in [
            ("the stored one", Probed::Served(stored.clone()), ServesStored),
            (
                "the cluster's, from another file",
                Probed::Served(issued(3, "cluster", "a")),
                IgnoresFile,
            ),
            ("an earlier one of ours", Probed::Served(handed.clone()), Stale),
            (
                "a placeholder",
                Probed::Served(issued(4, Certificate::PLACEHOLDER_ISSUER, "")),
                Stale,
            ),
            ("its default", Probed::Served(issued(5, "a-ca@1700000000", "a")), IgnoresFile),
            ("another subject", Probed::Served(issued(6, "cluster", "b")), IgnoresFile),
            ("Go's alert for no certificate", alert("InternalError"), RequestsItsOwn),
            ("rustls's", alert("AccessDenied"), Unknown),
            ("down", Probed::Unreachable("refused".into()), Unknown),
        ] {
            assert_eq!(
                state_of(&probed, &stored, std::slice::from_ref(&handed)),
                expected,
                "{name}"
            );
        }
    }
}
