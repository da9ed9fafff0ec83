//! A read that failed, which is not the same as a thing that is absent.

use std::fmt;

use crate::cluster::ApiError;

/// Why something could not be read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unread {
    pub(crate) is_forbidden: bool,
    pub(crate) message: String,
}

impl Unread {
    /// The same, with a message that says what was being read.
    pub(crate) fn about(&self, what: &str) -> Self {
        Self {
            is_forbidden: self.is_forbidden,
            message: format!("{what} could not be read: {self}"),
        }
    }

    pub(crate) fn malformed(what: &str) -> Self {
        Self { is_forbidden: false, message: format!("{what} is malformed") }
    }
}

impl From<ApiError> for Unread {
    fn from(error: ApiError) -> Self {
        Self { is_forbidden: error.code() == Some(403), message: error.to_string() }
    }
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
