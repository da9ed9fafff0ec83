//! Paged lists, and watches that go on from them.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{ListParams, WatchParams};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};

use super::api::{Connection, LONGEST_CALL};
use super::decode::{Decoder, ListMetadata, PagePart, parse_page, parse_stream};
use super::{Api, ApiError};
use crate::certificate::ClusterId;

/// Some of the objects of one collection, each read as `T`.
pub(crate) struct Selection<T> {
    collection: kube::core::Request,
    fields: Option<String>,
    pub(crate) labels: Option<String>,
    pub(crate) is_cached: bool,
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

impl<T: DeserializeOwned + Send + 'static> Selection<T> {
    pub(crate) fn new(path: &str) -> Self {
        Self {
            collection: kube::core::Request::new(path),
            fields: None,
            labels: None,
            is_cached: false,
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
            limit: (!self.is_cached).then_some(PAGE_SIZE),
            resource_version: self.is_cached.then(|| "0".to_owned()),
            ..ListParams::default()
        };
        loop {
            let connection = api.connection().await?;
            let body = connection.send(self.collection.list(&params)).await?;
            let mut page = Decoder::start(body, parse_page)?;
            let metadata = loop {
                match page.next(&connection, LONGEST_CALL).await? {
                    Some(PagePart::Item(object)) => each(object),
                    Some(PagePart::End(metadata)) => break metadata,
                    None => return Err(list_again("the list ended early")),
                }
            };
            match metadata.continue_token.filter(|token| !token.is_empty()) {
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
        let stream = self.open(api.connection().await?, &version).await?;
        Ok(Watch { selection: self, api, version, stream })
    }

    async fn open(
        &self,
        connection: Arc<Connection>,
        version: &str,
    ) -> Result<Stream<T>, ApiError> {
        let seconds = fastrand::u32(WATCH_SECONDS);
        let params = WatchParams {
            field_selector: self.fields.clone(),
            label_selector: self.labels.clone(),
            timeout: Some(seconds),
            ..WatchParams::default()
        };
        let opened = Instant::now();
        let response = connection.exchange(self.collection.watch(&params, version)).await?;
        Ok(Stream {
            has_pings: response.version() == hyper::Version::HTTP_2,
            longest_silence: Duration::from_secs(seconds.into()) + LONGEST_CALL,
            events: Decoder::start(response.into_body(), parse_stream)?,
            connection,
            opened,
        })
    }
}

/// A watch that opens itself again whenever it ends in good order.
pub(crate) struct Watch<'a, T> {
    selection: &'a Selection<T>,
    api: &'a Api,
    version: String,
    stream: Stream<T>,
}

impl<T: DeserializeOwned + Versioned + Send + 'static> Watch<'_, T> {
    /// The next change. After an error, list again: changes may have been missed.
    pub(crate) async fn next(&mut self) -> Result<Change<T>, ApiError> {
        loop {
            match self.stream.next().await? {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    object.resource_version().clone_into(&mut self.version);
                    return Ok(Change::Applied(object));
                }
                Some(WatchEvent::Deleted(object)) => {
                    object.resource_version().clone_into(&mut self.version);
                    return Ok(Change::Deleted(object));
                }
                Some(WatchEvent::Bookmark { metadata }) => self.version = metadata.resource_version,
                Some(WatchEvent::Error { code, message }) => {
                    return Err(ApiError::Refused {
                        code,
                        message,
                        is_status: true,
                        retry_after: None,
                    });
                }
                None => self.reopen().await?,
            }
        }
    }

    pub(super) fn cluster_id(&self) -> &ClusterId {
        &self.stream.connection.credentials.version.cluster_id
    }

    async fn reopen(&mut self) -> Result<(), ApiError> {
        // A server that ends every watch at once must not be asked in a tight loop.
        sleep_until(self.stream.opened + Duration::from_secs(1)).await;
        let connection = self.api.connection().await?;
        let (old, new) = (&self.stream.connection.credentials, &connection.credentials);
        if old.server != new.server || old.version.cluster_id != new.version.cluster_id {
            return Err(list_again("a version from one cluster means nothing in another"));
        }
        self.stream = self.selection.open(connection, &self.version).await?;
        Ok(())
    }
}

/// One call of a watch.
struct Stream<T> {
    connection: Arc<Connection>,
    events: Decoder<WatchEvent<T>>,
    opened: Instant,
    /// HTTP/2 finds out by itself whether a quiet connection is dead.
    has_pings: bool,
    /// Longer than the server was asked to keep the watch open.
    longest_silence: Duration,
}

impl<T: Send + 'static> Stream<T> {
    /// `None` when it is time to open another.
    async fn next(&mut self) -> Result<Option<WatchEvent<T>>, ApiError> {
        tokio::select! {
            biased;
            () = self.connection.retired() => Ok(None),
            event = self.events.next(&self.connection, self.longest_silence) => event,
            () = sleep(QUIET_WITHOUT_PINGS), if !self.has_pings => Ok(None),
        }
    }
}

/// The API server sends the type first, so the object is parsed as it arrives.
#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum WatchEvent<T> {
    Added(T),
    Modified(T),
    Deleted(T),
    Bookmark {
        metadata: ListMetadata,
    },
    Error {
        code: u16,
        #[serde(default)]
        message: String,
    },
}

/// What the API server answers when a watch has expired.
pub(super) fn list_again(message: &str) -> ApiError {
    ApiError::Refused {
        code: 410,
        message: message.to_owned(),
        is_status: false,
        retry_after: None,
    }
}

const PAGE_SIZE: u32 = 500;
const LONGEST_TOKEN: usize = 2048;
/// How long the server keeps each watch open. It is client-go's range, and spreads a fleet's calls.
const WATCH_SECONDS: std::ops::Range<u32> = 300..600;
/// Over HTTP/1.1 a dead connection looks like a quiet one, so after this long it is replaced.
const QUIET_WITHOUT_PINGS: Duration = Duration::from_secs(45);
