//! The crate's error type.

use std::fmt;

/// Something that stops a call. Its text is one line that names the cause and the cure.
///
/// A running manager never fails: its troubles are reported in its [`Status`](crate::Status).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = crate::text::printable(&message.to_string());
        Self { kind, message }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn crypto(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Crypto, format!("the crypto back end failed: {cause}"))
    }

    /// Says which input the error is about.
    pub(crate) fn about(self, input: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{input}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// The sorts of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, or the content of a file, is not valid.
    InvalidInput,
    /// A file does not exist.
    NotFound,
    /// A file, a folder or the host could not be read or written.
    Io,
    /// Another manager is writing to the certificate folder.
    FolderInUse,
    /// A key or a certificate could not be made.
    Crypto,
    /// The registry already has a metric by one of our names.
    AlreadyRegistered,
    /// The manager's task has been dropped.
    Stopped,
}
