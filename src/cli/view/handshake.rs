//! What came of dialling a kubelet.

use crate::Certificate;

/// What came of a dial.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Probed {
    Served(Certificate),
    /// It took the connection, and gave no certificate that it has the key of.
    NoCertificate(String),
    Unreachable(String),
}

/// What came of a dial, and whether a Go client would have seen the same.
#[derive(Clone, Debug)]
pub(crate) struct Handshake {
    pub(crate) probed: Probed,
    /// What this build lacks to tell.
    pub(crate) doubt: Option<String>,
    /// The other end spoke TLS. A proxy on the way takes a connection even if it cannot go on.
    pub(crate) is_from_tls_server: bool,
}

impl Handshake {
    pub(crate) fn was_answered(&self) -> bool {
        !matches!(self.probed, Probed::Unreachable(_))
    }

    pub(crate) fn doubtful(cause: String) -> Self {
        let doubt = format!("this build cannot read what the kubelet serves ({cause})");
        Self { probed: Probed::NoCertificate(cause), doubt: Some(doubt), is_from_tls_server: true }
    }
}

impl From<Probed> for Handshake {
    fn from(probed: Probed) -> Self {
        let is_from_tls_server = matches!(probed, Probed::Served(_));
        Self { probed, doubt: None, is_from_tls_server }
    }
}
