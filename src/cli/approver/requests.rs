//! Lists and watches the serving requests.

use std::collections::hash_map::{Entry, HashMap};
use std::convert::Infallible;
use std::time::SystemTime;

use serde::de::IgnoredAny;

use super::controller::{Event, Observed};
use crate::cli::api::{describe, keep_trying};
use crate::cli::survey::serving_requests;
use crate::cli::view::RequestObject;
use crate::cluster::objects::{Phase, REQUESTS};
use crate::cluster::{Api, ApiError, Change, Selection};
use crate::node;

pub(crate) async fn list(api: &Api, report: &impl Fn(Event)) -> Result<(), ApiError> {
    report(Event::RequestListStarted);
    // Checking every signature in one node's flood could make the list outlast its time limit. So
    // of a node's requests beyond the first few, only the newest is examined, at the end.
    let mut counts = HashMap::<String, usize>::new();
    let mut held_back = HashMap::<String, RequestObject>::new();
    let each = |mut request: RequestObject| {
        let user = request.spec.username.clone();
        if request.phase() == Phase::Pending && user.starts_with(node::USER_PREFIX) {
            let count = counts.entry(user.clone()).or_default();
            *count += 1;
            if *count > MOST_EXAMINED_AT_ONCE {
                match held_back.entry(user) {
                    Entry::Vacant(place) => {
                        place.insert(request);
                    }
                    Entry::Occupied(mut newest) => {
                        if age_order(&request) > age_order(newest.get()) {
                            std::mem::swap(&mut request, newest.get_mut());
                        }
                        report(Event::RequestListed(Observed::Skipped(request.id())));
                    }
                }
                return;
            }
        }
        report(Event::RequestListed(request.into()));
    };
    serving_requests().list(api, each).await?;
    for request in held_back.into_values() {
        report(Event::RequestListed(request.into()));
    }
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
    let requests = serving_requests();
    let mut watch = requests.watch(api, version).await?;
    let changes = async {
        loop {
            report(Event::RequestChanged(match watch.next().await {
                Ok(Change::Applied(request)) => request.into(),
                Ok(Change::Deleted(request)) => Observed::Closed(request.id()),
                Err(error) => return Err(error),
            }));
        }
    };
    // The list goes first, so that the controller has heard of it before the first change.
    let ((), never) = tokio::try_join!(biased; list(api, report), changes)?;
    Ok(never)
}

/// Greater for a newer request.
fn age_order(request: &RequestObject) -> (Option<SystemTime>, Option<u64>) {
    (request.metadata.creation_timestamp, request.metadata.resource_version.parse().ok())
}

const MOST_EXAMINED_AT_ONCE: usize = 10;
