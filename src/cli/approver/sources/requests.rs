//! Lists and watches the serving requests.

use std::convert::Infallible;

use serde::de::IgnoredAny;

use super::{describe, keep_trying};
use crate::cli::approver::controller::{Event, Observed};
use crate::cli::approver::objects::{REQUESTS, Request};
use crate::cluster::{Api, ApiError, Change, Selection};

pub(crate) async fn list(api: &Api, report: &impl Fn(Event)) -> Result<(), ApiError> {
    report(Event::RequestListStarted);
    let each = |request: Request| report(Event::RequestListed(request.observed()));
    Request::serving().list(api, each).await?;
    report(Event::RequestListEnded);
    Ok(())
}

/// It never ends.
pub(crate) async fn follow(api: &Api, report: &impl Fn(Event)) {
    keep_trying(async || {
        let Err(error) = watch_and_list(api, report).await;
        if !error.is_expired_watch() {
            report(Event::RequestsUnreadable(describe(error.clone())));
        }
        error
    })
    .await;
}

/// The watch starts first. One node can make the list as long as it likes, and a request that is
/// filed meanwhile must not have to wait for its end.
async fn watch_and_list(api: &Api, report: &impl Fn(Event)) -> Result<Infallible, ApiError> {
    // A list of one name costs the server next to nothing, and gives the current version.
    let one_name = Selection::<IgnoredAny>::new(REQUESTS).named("kubelet-certs");
    let version = one_name.list(api, drop).await?;
    let requests = Request::serving();
    let mut watch = requests.watch(api, version).await?;
    let changes = async {
        loop {
            report(Event::RequestChanged(match watch.next().await {
                Ok(Change::Applied(request)) => request.observed(),
                Ok(Change::Deleted(request)) => Observed::Closed(request.id()),
                Err(error) => return Err(error),
            }));
        }
    };
    // The list goes first, so that the controller has heard of it before the first change.
    let ((), never) = tokio::try_join!(biased; list(api, report), changes)?;
    Ok(never)
}
