//! Why a chain is refused, or cannot be judged.

use std::fmt;

/// Why a chain was not verified, in a few words.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ChainError {
    Untrusted(Objection),
    /// It takes something that this build lacks, or Go's versions differ about it.
    Undetermined(String),
}

/// What Go holds against a chain. It displays as a few words.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Objection {
    pub(super) words: String,
    /// The chain reached a trusted CA, and then failed for what one of its CAs says.
    pub(crate) is_about_a_ca: bool,
    /// Go refuses that only since 1.23.
    pub(crate) is_negative_serial: bool,
}

impl ChainError {
    pub(super) fn untrusted<T>(cause: impl Into<Objection>) -> Result<T, Self> {
        Err(Self::Untrusted(cause.into()))
    }

    pub(super) fn undetermined<T>(cause: impl Into<String>) -> Result<T, Self> {
        Err(Self::Undetermined(cause.into()))
    }
}

impl<Words: Into<String>> From<Words> for Objection {
    fn from(words: Words) -> Self {
        Self { words: words.into(), is_about_a_ca: false, is_negative_serial: false }
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words)
    }
}

/// Passes if every check does. A refusal that is certain comes before a doubt.
pub(super) fn all(
    checks: impl IntoIterator<Item = Result<(), ChainError>>,
) -> Result<(), ChainError> {
    let mut outcome = Ok(());
    for check in checks {
        if matches!(check, Err(ChainError::Untrusted(_))) {
            return check;
        }
        outcome = outcome.and(check);
    }
    outcome
}
