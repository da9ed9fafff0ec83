//! Reads the API server's account of its own dial, which is Go's error text.

use crate::Reason;
use crate::node::NodeAddress;

/// Whether a refusal is in a kubelet's words, and not in those of a gateway before the API server.
pub(super) fn is_from_kubelet(body: &str) -> bool {
    let starts = ["Forbidden (user=", "Authorization error (user=", "[+]", "[-]"];
    body == "Unauthorized" || starts.iter().any(|start| body.starts_with(start))
}

/// The first fault that Go found. It looks at the dates, then the names, and the issuer last.
pub(super) fn reason(message: &str) -> Reason {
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

/// The address that the API server dialled, if it says that the certificate lacks it.
pub(super) fn dialled<'a>(message: &str, addresses: &'a [NodeAddress]) -> Option<&'a NodeAddress> {
    let leads = [", not ", "wanted to match ", "cannot validate certificate for "];
    let rest = leads.iter().find_map(|lead| Some(message.rsplit_once(lead)?.1))?;
    let host = rest.split([' ', '"', '\'']).next()?;
    addresses.iter().find(|entry| entry.address == host)
}
