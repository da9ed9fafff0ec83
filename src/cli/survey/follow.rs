//! Lists a collection, and watches it from there.

use std::convert::Infallible;

use serde::de::DeserializeOwned;

use crate::cli::api::keep_trying;
use crate::cluster::{Api, ApiError, Change, Selection, Versioned};

/// Reads some of the objects in an API server.
pub(crate) struct Follower<'a, T> {
    api: &'a Api,
    selection: Selection<T>,
    /// Where to look if the server does not have that version of the API.
    pub(super) fallback: Option<Selection<T>>,
}

/// What reading a collection brings.
pub(crate) enum News<T> {
    /// Every object follows, one by one.
    ListStarted,
    Changed(Change<T>),
    ListEnded,
    Failed(ApiError),
}

impl<'a, T: DeserializeOwned + Versioned + Send + 'static> Follower<'a, T> {
    pub(crate) fn new(api: &'a Api, selection: Selection<T>) -> Self {
        Self { api, selection, fallback: None }
    }

    pub(crate) async fn read(&self, mut report: impl FnMut(News<T>)) {
        let listed = self.list(&mut report).await;
        report(listed.map_or_else(News::Failed, |_| News::ListEnded));
    }

    /// It never ends.
    pub(crate) async fn follow(&self, report: impl Fn(News<T>)) {
        keep_trying(async || {
            let Err(error) = self.list_and_watch(&report).await;
            // That is routine, though what is known is out of date until the next list.
            let is_expired = error.is_expired_watch();
            report(if is_expired { News::ListStarted } else { News::Failed(error.clone()) });
            error
        })
        .await;
    }

    async fn list_and_watch(&self, report: &impl Fn(News<T>)) -> Result<Infallible, ApiError> {
        let (selection, version) = self.list(report).await?;
        let mut watch = selection.watch(self.api, version).await?;
        // A list that no watch follows would be out of date at once.
        report(News::ListEnded);
        loop {
            report(News::Changed(watch.next().await?));
        }
    }

    /// Returns what to watch, and from which version.
    async fn list(
        &self,
        mut report: impl FnMut(News<T>),
    ) -> Result<(&Selection<T>, String), ApiError> {
        report(News::ListStarted);
        let mut each = |object| report(News::Changed(Change::Applied(object)));
        match (self.selection.list(self.api, &mut each).await, &self.fallback) {
            (Err(error), Some(fallback)) if error.code() == Some(404) => {
                Ok((fallback, fallback.list(self.api, &mut each).await?))
            }
            (version, _) => Ok((&self.selection, version?)),
        }
    }
}
