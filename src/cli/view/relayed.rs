//! The API server's account of its own dial. Go's error text is read here, and nowhere else.

use crate::node::NodeAddress;
use crate::{Reason, text};

/// The outcome of a call through `nodes/NAME/proxy`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Relayed {
    Reached,
    Failed(RelayFailure),
    /// We may not make that call.
    Forbidden(String),
}

/// Why the API server did not reach a kubelet.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RelayFailure {
    /// Safe to print.
    pub(crate) words: String,
    pub(crate) reason: Reason,
    /// The host that it dialled, if it says that the certificate lacks it.
    lacking_host: Option<String>,
}

impl RelayFailure {
    pub(crate) fn parse(message: &str) -> Self {
        let words = text::printable(message);
        let leads = [", not ", "wanted to match ", "cannot validate certificate for "];
        let rest = leads.iter().find_map(|lead| Some(words.rsplit_once(lead)?.1));
        let host = rest.and_then(|rest| rest.split([' ', '"', '\'']).next());
        Self { lacking_host: host.map(str::to_owned), reason: reason(&words), words }
    }

    /// The API server gave no account. `words` are ours.
    pub(crate) fn unexplained(words: String) -> Self {
        Self { words, reason: Reason::Unreachable, lacking_host: None }
    }

    /// The address that it dialled, if that shows.
    pub(crate) fn dialled<'a>(&self, addresses: &'a [NodeAddress]) -> Option<&'a NodeAddress> {
        addresses.iter().find(|entry| Some(&entry.address) == self.lacking_host.as_ref())
    }

    /// It was shown a certificate, and refused it.
    pub(crate) fn is_about_certificate(&self) -> bool {
        use Reason::{BadCertificate, Expired, NameNotCovered, UntrustedIssuer};
        matches!(self.reason, UntrustedIssuer | Expired | NameNotCovered | BadCertificate)
    }
}

/// Whether a refusal is in a kubelet's words, and not in those of a gateway before the API server.
pub(crate) fn is_from_kubelet(body: &str) -> bool {
    let starts = ["Forbidden (user=", "Authorization error (user=", "[+]", "[-]"];
    body == "Unauthorized" || starts.iter().any(|start| body.starts_with(start))
}

/// The first fault that Go found. It looks at the dates, then the names, and the issuer last.
fn reason(message: &str) -> Reason {
    let has = |parts: &[&str]| parts.iter().any(|part| message.contains(part));
    if has(&["x509: certificate signed by unknown authority"]) {
        Reason::UntrustedIssuer
    } else if has(&["x509: certificate has expired"]) {
        Reason::Expired
    } else if has(&[
        "x509: certificate is valid for",
        "x509: certificate is not valid for",
        "x509: cannot validate",
        "x509: certificate relies on",
    ]) {
        Reason::NameNotCovered
    } else if has(&["x509:"]) {
        Reason::BadCertificate
    } else if has(&["no preferred addresses found"]) {
        Reason::NoMatchingAddress
    } else if has(&["remote error: tls:"]) && has(&["certificate"]) {
        // It is the kubelet that refuses the API server's client certificate.
        Reason::Unreachable
    } else if has(&["tls:", "EOF", "connection reset"]) {
        Reason::NoCertificate
    } else {
        Reason::Unreachable
    }
}
