//! Makes a change, sees that it works, and otherwise undoes it.

use std::time::Duration;

use super::program::{Running, unless};
use super::transaction::Transaction;
use crate::cli::task::{Outcome, RECOVERY};

pub(super) struct Job<'a> {
    pub(super) transaction: &'a Transaction,
    pub(super) turns_on: bool,
    pub(super) timeout: Duration,
}

impl Job<'_> {
    pub(super) async fn run(
        &self,
        program: &impl Running,
        terminated: impl Future<Output = ()> + Clone,
    ) -> Outcome {
        let transaction = self.transaction;
        if transaction.is_needless() {
            let outcome = unless(terminated, program.works(self.turns_on, self.timeout)).await;
            // An earlier pod may have been killed before it wrote its note.
            transaction.clean_up();
            return outcome.map_or_else(
                |cause| Outcome::Refused {
                    reason: format!("{} needs no edit, but {cause}", transaction.names()),
                },
                |()| Outcome::Unchanged,
            );
        }

        let mut may_be_loaded = transaction.is_resumed();
        let attempt = self.attempt(program, &mut may_be_loaded);
        match unless(terminated.clone(), attempt).await {
            Ok(()) => {
                transaction.clean_up();
                Outcome::Changed { previous: transaction.previous() }
            }
            Err(reason) if may_be_loaded => self.undo(program, reason, terminated).await,
            Err(reason) => {
                transaction.clean_up();
                Outcome::Refused { reason }
            }
        }
    }

    /// Sets `may_be_loaded` once the program can have seen an edit.
    async fn attempt(
        &self,
        program: &impl Running,
        may_be_loaded: &mut bool,
    ) -> Result<(), String> {
        let transaction = self.transaction;
        if transaction.is_written() {
            if program.works(self.turns_on, Duration::ZERO).await.is_ok() {
                return Ok(());
            }
        } else if self.turns_on {
            program.may_turn_on().await?;
        }
        transaction.begin()?;
        let applied = transaction.apply();
        *may_be_loaded |= applied.is_ok() || transaction.has_touched_a_file();
        applied?;
        program.reload().await?;
        program.works(self.turns_on, self.timeout).await
    }

    async fn undo(
        &self,
        program: &impl Running,
        reason: String,
        terminated: impl Future<Output = ()>,
    ) -> Outcome {
        tracing::warn!("undoing the edit: {reason}");
        let transaction = self.transaction;
        if let Err(cause) = transaction.undo() {
            // The note stays, for the next pod.
            return Outcome::Stuck { reason: format!("{reason}; and the undo failed: {cause}") };
        }
        let reloaded = program.reload().await;
        transaction.clean_up();
        // A pod that is being stopped has no time to watch.
        let recovered = tokio::select! {
            biased;
            () = terminated => reloaded,
            // A program that could not be reloaded may never have been, and so still works.
            works = program.works(transaction.was_on(), RECOVERY) => {
                works.map_err(|cause| reloaded.err().unwrap_or(cause))
            }
        };
        let state = if transaction.was_never_loaded() {
            "the setting, which was in the file but had never been loaded, is taken back"
        } else {
            "the file is as it was"
        };
        match recovered {
            Err(cause) => Outcome::Stuck { reason: format!("{reason}; {state}, but {cause}") },
            Ok(()) if transaction.was_never_loaded() => {
                Outcome::Undone { reason: format!("{reason}; {state}") }
            }
            Ok(()) => Outcome::Undone { reason },
        }
    }
}
