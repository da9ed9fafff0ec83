//! Reads the inventory, and reads it again when it changes.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::inventory_file;
use crate::cli::policy::{Attestations, Source, Update};
use crate::{Error, files};

pub(super) async fn read(path: &Path) -> Update {
    let path = path.to_owned();
    let read = spawn_blocking(move || {
        inventory_file::parse(&files::read(&path)?).map_err(|error| error.about(path.display()))
    });
    update(read.await.unwrap_or_else(|error| Err(Error::invalid(error))))
}

pub(super) fn update(parsed: Result<Attestations, Error>) -> Update {
    match parsed {
        Ok(evidence) => Update::Inventory(evidence),
        Err(error) => {
            Update::Failed(Source::Inventory, format!("cannot use the inventory: {error}"))
        }
    }
}

/// Looks at the path and not at one file, as a mounted ConfigMap changes by swapping a link. It
/// never ends.
pub(super) async fn follow(path: &Path, report: &impl Fn(Update)) {
    let mut seen = stamp(path).await;
    let mut reported = None;
    let mut looks_since_failure = None;
    loop {
        // A file that is being written in place could end in the middle of an address, so it is
        // read only once it has stood still from one look to the next.
        tokio::time::sleep(LOOK_INTERVAL).await;
        let latest = stamp(path).await;
        if latest != seen {
            seen = latest;
            continue;
        }
        looks_since_failure = looks_since_failure.map(|looks| looks + 1);
        if reported == Some(seen) && looks_since_failure < Some(LOOKS_BETWEEN_RETRIES) {
            continue;
        }
        let update = read(path).await;
        if stamp(path).await == seen {
            looks_since_failure = matches!(update, Update::Failed(..)).then_some(0);
            reported = Some(seen);
            report(update);
        }
    }
}

/// Differs whenever a file was written, replaced or had its mode changed.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    changed_at: (i64, i64),
}

/// `None` if there is no file to be seen.
async fn stamp(path: &Path) -> Option<Stamp> {
    let path = path.to_owned();
    let file = spawn_blocking(move || path.metadata()).await.ok()?.ok()?;
    Some(Stamp {
        device: file.dev(),
        inode: file.ino(),
        size: file.size(),
        changed_at: (file.ctime(), file.ctime_nsec()),
    })
}

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A read can also fail for a passing cause that leaves the file as it is.
const LOOKS_BETWEEN_RETRIES: u32 = 40;
