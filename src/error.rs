//! The crate's error type.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// Something that stops a call. Its text is one line that names the cause and the cure.
///
/// A running manager never fails: its troubles are reported in its [`Status`](crate::Status).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Cause,
}

impl Error {
    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = crate::text::printable(&message.to_string());
        Self { kind, message, source: Cause::default() }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn crypto(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::new(ErrorKind::Crypto, format!("the crypto back end failed: {cause}"))
            .caused_by(cause)
    }

    /// Keeps the error behind this one. A parser's error is never kept, as it may quote a key.
    pub(crate) fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Cause::new(source), ..self }
    }

    /// The same error with another kind or other words.
    pub(crate) fn restated(self, kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { source: self.source, ..Self::new(kind, message) }
    }

    /// Says which input the error is about.
    pub(crate) fn about(self, input: impl fmt::Display) -> Self {
        let (kind, message) = (self.kind, format!("{input}: {self}"));
        self.restated(kind, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.get()
    }
}

/// The source of an error that has to stay `Clone` and `Eq`. It takes no part in comparisons.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cause(Option<Arc<dyn std::error::Error + Send + Sync>>);

impl Cause {
    pub(crate) fn new(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(source)))
    }

    pub(crate) fn get(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.as_deref().map(|source| source as _)
    }
}

impl PartialEq for Cause {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Cause {}

// A source is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for Cause {}
impl RefUnwindSafe for Cause {}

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
    /// The manager's task has been dropped or shut down.
    Stopped,
}
