//! Paged lists, and watches that go on from them.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use kube::api::{ListParams, WatchParams};
use kube::client::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};

use super::api::{Connection, LARGEST_OBJECT, parse};
use super::page::Splitter;
use super::{Api, ApiError};

/// Some of the objects of one collection, each read as `T`.
pub(crate) struct Selection<T> {
    collection: kube::core::Request,
    fields: Option<String>,
    labels: Option<String>,
    object: PhantomData<fn() -> T>,
}

/// An object that can be watched. A watch that is opened again goes on from the last version.
pub(crate) trait Versioned {
    /// Its `metadata.resourceVersion`.
    fn resource_version(&self) -> &str;
}

/// What a watch reports.
pub(crate) enum Change<T> {
    Applied(T),
    Deleted(T),
}

impl<T: DeserializeOwned> Selection<T> {
    pub(crate) fn new(path: &str) -> Self {
        Self {
            collection: kube::core::Request::new(path),
            fields: None,
            labels: None,
            object: PhantomData,
        }
    }

    /// A node may list and watch its own Node only when it asks for it by name.
    pub(crate) fn named(self, name: &str) -> Self {
        self.fields(format!("metadata.name={name}"))
    }

    pub(crate) fn fields(self, selector: String) -> Self {
        Self { fields: Some(selector), ..self }
    }

    pub(crate) fn labels(self, selector: Option<&str>) -> Self {
        Self { labels: selector.map(str::to_owned), ..self }
    }

    /// Hands over each object as it arrives, and returns the version to watch from. An object whose
    /// name may be of any length, as a request's may, can cause some to be handed over twice.
    pub(crate) async fn list(
        &self,
        api: &Api,
        mut each: impl FnMut(T),
    ) -> Result<String, ApiError> {
        let mut params = ListParams {
            field_selector: self.fields.clone(),
            label_selector: self.labels.clone(),
            limit: Some(PAGE_SIZE),
            ..ListParams::default()
        };
        loop {
            let connection = api.connection().await?;
            let mut body = connection.send(self.collection.list(&params)).await?;
            let mut splitter = Splitter::default();
            while let Some(chunk) = connection.next_chunk(&mut body).await? {
                splitter.push(&chunk, |item| parse(item).map(&mut each))?;
                if splitter.held() > LARGEST_OBJECT {
                    return Err(ApiError::TooLarge);
                }
            }
            let Page { metadata } = parse(&splitter.envelope)?;
            match metadata.r#continue.filter(|token| !token.is_empty()) {
                None => return Ok(metadata.resource_version),
                // The token holds the last name, and may not fit a URL. The rest then comes in one
                // page.
                Some(token) if token.len() > LONGEST_TOKEN && params.limit.is_some() => {
                    params.limit = None
                }
                token => params.continue_token = token,
            }
        }
    }

    pub(crate) async fn collect(&self, api: &Api) -> Result<(Vec<T>, String), ApiError> {
        let mut objects = Vec::new();
        let version = self.list(api, |object| objects.push(object)).await?;
        Ok((objects, version))
    }

    /// Opens a watch. `version` has to come from a list or a write: with etcd 3.4, a watch that has
    /// none fails on a quiet collection.
    pub(crate) async fn watch<'a>(
        &'a self,
        api: &'a Api,
        version: String,
    ) -> Result<Watch<'a, T>, ApiError> {
        let stream = self.open(api, &version).await?;
        Ok(Watch { selection: self, api, version, stream })
    }

    async fn open(&self, api: &Api, version: &str) -> Result<Stream, ApiError> {
        // The server ends each watch on time, so one that outlasts its time has gone silent.
        let seconds = fastrand::u32(40..=50);
        let params = WatchParams {
            field_selector: self.fields.clone(),
            label_selector: self.labels.clone(),
            timeout: Some(seconds),
            ..WatchParams::default()
        };
        let connection = api.connection().await?;
        let opened = Instant::now();
        let body = connection.send(self.collection.watch(&params, version)).await?;
        let silent_at = opened + Duration::from_secs(u64::from(seconds) + 5);
        Ok(Stream { connection, body, opened, silent_at, buffer: Vec::new(), start: 0, scanned: 0 })
    }
}

/// A watch that reopens itself whenever the server ends it in good order.
pub(crate) struct Watch<'a, T> {
    selection: &'a Selection<T>,
    api: &'a Api,
    version: String,
    stream: Stream,
}

impl<T: DeserializeOwned> Watch<'_, T> {
    /// The next change. After an error, list again: changes may have been missed.
    pub(crate) async fn next(&mut self) -> Result<Change<T>, ApiError> {
        loop {
            let Some(line) = self.stream.next_line().await? else {
                // A server that ends every watch at once must not be asked in a tight loop.
                sleep_until(self.stream.opened + Duration::from_secs(1)).await;
                self.stream = self.selection.open(self.api, &self.version).await?;
                continue;
            };
            if line.trim_ascii().is_empty() {
                continue;
            }
            let event = parse::<WatchEvent<'_>>(line)?;
            let object = event.object.get().as_bytes();
            let head = parse::<Head>(object)?;
            let change = match event.r#type.as_str() {
                "ERROR" => return Err(parse::<ErrorStatus>(object)?.into()),
                "ADDED" | "MODIFIED" => Some(Change::Applied(parse(object)?)),
                "DELETED" => Some(Change::Deleted(parse(object)?)),
                _ => None,
            };
            self.version = head.metadata.resource_version;
            if let Some(change) = change {
                return Ok(change);
            }
        }
    }
}

struct Stream {
    connection: Arc<Connection>,
    body: Body,
    opened: Instant,
    silent_at: Instant,
    buffer: Vec<u8>,
    /// Where the next line starts, and how far the search for its end has come.
    start: usize,
    scanned: usize,
}

impl Stream {
    /// `None` when the server has ended the watch, or the credentials have changed.
    async fn next_line(&mut self) -> Result<Option<&[u8]>, ApiError> {
        let mut is_replaced = self.connection.is_replaced.subscribe();
        loop {
            if let Some(length) = self.buffer[self.scanned..].iter().position(|byte| *byte == b'\n')
            {
                let line = self.start..self.scanned + length;
                (self.start, self.scanned) = (line.end + 1, line.end + 1);
                return Ok(Some(&self.buffer[line]));
            }
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.scanned = self.buffer.len();
            // One huge object must not keep its room for the rest of the watch.
            self.buffer.shrink_to((2 * self.scanned).max(256 << 10));
            if self.scanned > LARGEST_OBJECT {
                return Err(ApiError::TooLarge);
            }
            let frame = tokio::select! {
                biased;
                _ = is_replaced.wait_for(|is_replaced| *is_replaced) => None,
                frame = self.body.frame() => frame,
                () = sleep_until(self.silent_at) => {
                    return Err(self.connection.broken("the watch has gone silent"));
                }
            };
            match frame {
                Some(Ok(frame)) => {
                    self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data))
                }
                Some(Err(error)) => {
                    return Err(self.connection.broken(crate::text::root_cause(&error)));
                }
                None => return Ok(None),
            }
        }
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: Position,
}

#[derive(Deserialize)]
struct Head {
    #[serde(default)]
    metadata: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: Option<String>,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorStatus {
    code: u16,
    message: String,
}

impl From<ErrorStatus> for ApiError {
    fn from(ErrorStatus { code, message }: ErrorStatus) -> Self {
        Self::Refused { code, message, is_status: true, retry_after: None }
    }
}

const PAGE_SIZE: u32 = 500;
const LONGEST_TOKEN: usize = 2048;
