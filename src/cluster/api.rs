//! Calls to the API server, each bounded in time and size, on credentials that may change.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use http_body_util::BodyExt;
use hyper::body::Bytes;
use hyper::{Request, Response, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::client::Body;
use rustls::crypto::CryptoProvider;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::connector::Http;
use super::credentials::{Credentials, Version, public_keys};
use super::source::Reading;
use super::verifier::Rejection;
use super::{ApiError, Source, exec, transport};
use crate::certificate::unsupported_algorithm;
use crate::{Error, ErrorKind, files, text};

/// A client for the API server. Clones share its connections.
#[derive(Clone)]
pub(crate) struct Api(Arc<Shared>);

struct Shared {
    source: Source,
    provider: Arc<CryptoProvider>,
    /// How often a call is repeated when the server asks for that with Retry-After.
    retries: u32,
    connection: Mutex<Option<Arc<Connection>>>,
    /// The version of the credentials that may be used. `None` when there are none.
    valid_version: watch::Sender<Option<Version>>,
}

/// A pool of connections that all use one set of credentials.
pub(crate) struct Connection {
    pub(crate) credentials: Credentials,
    client: kube::Client,
    /// What errors call the server.
    server: String,
    /// For a host's own calls. It is made at the first of them, unless it is the host's.
    #[cfg(feature = "kube-5")]
    for_host: tokio::sync::OnceCell<kube::Client>,
    provider: Arc<CryptoProvider>,
    retries: u32,
    /// When the credentials from an exec plugin expire.
    expires: Option<SystemTime>,
    /// A call failed in a way that new credentials, or new connections, could mend.
    is_suspect: AtomicBool,
    valid_version: watch::Receiver<Option<Version>>,
}

impl Api {
    /// A client that reports Retry-After to its caller, who has a retry loop.
    pub(crate) fn new(source: Source, provider: Arc<CryptoProvider>) -> Self {
        Self::retrying(source, provider, 0)
    }

    pub(crate) fn retrying(source: Source, provider: Arc<CryptoProvider>, retries: u32) -> Self {
        let (connection, valid_version) = (Mutex::default(), watch::Sender::new(None));
        Self(Arc::new(Shared { source, provider, retries, connection, valid_version }))
    }

    /// The connection to use now. The credentials are read again after a failure or their expiry.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, ApiError> {
        let mut slot = self.0.connection.lock().await;
        let is_current = |it: &Connection| !self.0.source.has_moved_on_from(&it.credentials);
        if let Some(connection) = slot.as_ref().filter(|it| it.is_usable() && is_current(it)) {
            return Ok(connection.clone());
        }
        *slot = None;
        let api = self.clone();
        let mut credentials = files::off_runtime(move || api.reread()?.credentials).await?;
        let provider = self.0.provider.clone();
        let expires = exec::authenticate(&mut credentials, &provider).await?;
        let (retries, valid_version) = (self.0.retries, self.0.valid_version.subscribe());
        let host_client = self.0.source.host_client();
        let connect = move || {
            let (client, server) = match host_client.clone() {
                Some(client) => (client, "the API server".to_owned()),
                None => (
                    transport::client(&credentials, &provider, Http::Any)?,
                    credentials.server.to_string().trim_end_matches('/').to_owned(),
                ),
            };
            let is_suspect = AtomicBool::new(false);
            Ok::<_, Error>(Connection {
                credentials,
                client,
                server,
                #[cfg(feature = "kube-5")]
                for_host: tokio::sync::OnceCell::new_with(host_client),
                provider,
                retries,
                expires,
                is_suspect,
                valid_version,
            })
        };
        Ok(slot.insert(Arc::new(files::off_runtime(connect).await?)).clone())
    }

    /// Reads the credentials again, and moves calls and open watches to them if they have changed.
    /// It blocks.
    pub(crate) fn reread(&self) -> Result<Reading, Error> {
        let reading = self.0.source.read(&self.0.provider);
        self.0.valid_version.send_if_modified(|valid| {
            let latest = match &reading {
                Ok(Reading { credentials: Ok(credentials), .. }) => {
                    Some(credentials.version.clone())
                }
                // Files that are half written leave the last good ones in use, in the same cluster.
                Ok(Reading { cluster_id, .. }) => {
                    valid.clone().filter(|valid| valid.cluster_id == *cluster_id)
                }
                // A node whose kubeconfig is gone has left its cluster, and must stop acting in it.
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(_) => valid.clone(),
            };
            // What is in memory has been changed by this process, so that is no news.
            if valid.is_some() && latest.is_some() && *valid != latest && self.has_kubeconfig() {
                tracing::info!("the credentials have changed; using the new ones");
            }
            std::mem::replace(valid, latest) != *valid
        });
        reading
    }

    /// The kubeconfig's context, and its server.
    #[cfg(feature = "cli")]
    pub(crate) fn names(&self) -> (Option<String>, Option<String>) {
        let context = match &self.0.source {
            Source::Files(paths, given) => {
                given.clone().or_else(|| super::kubeconfig::current_context(paths))
            }
            _ => None,
        };
        let cluster = self.0.source.select(&mut Default::default()).ok();
        let server = cluster.and_then(|(cluster, _)| super::credentials::server(&cluster).ok());
        (context, server.map(|it| it.to_string().trim_end_matches('/').to_owned()))
    }

    /// The kubeconfig's file, unless several are merged.
    #[cfg(feature = "cli")]
    pub(crate) fn only_kubeconfig(&self) -> Option<&std::path::Path> {
        let Source::Files(paths, _) = &self.0.source else { return None };
        paths.first().filter(|_| paths.len() == 1).map(AsRef::as_ref)
    }

    /// Whether [`reread`](Self::reread) says anything of the cluster.
    pub(crate) fn has_kubeconfig(&self) -> bool {
        #[cfg(feature = "cli")]
        if let Source::Memory(..) = self.0.source {
            return false;
        }
        self.0.source.host_client().is_none()
    }

    /// Sends a request and parses its reply.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        request: Result<Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<T, ApiError> {
        serde_json::from_slice(&self.fetch(request).await?).map_err(ApiError::not_the_api)
    }

    /// Sends a request, and returns all of its reply.
    pub(crate) async fn fetch(
        &self,
        request: Result<Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Vec<u8>, ApiError> {
        let connection = self.connection().await?;
        connection.read(connection.send(request).await?).await
    }
}

impl Connection {
    /// Sends a request, and returns the body of a successful reply.
    pub(crate) async fn send(
        &self,
        request: Result<Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Body, ApiError> {
        Ok(self.exchange(request).await?.into_body())
    }

    /// Sends a request, and returns a successful reply.
    pub(super) async fn exchange(
        &self,
        request: Result<Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Response<Body>, ApiError> {
        let request = request.map_err(|error| ApiError::Unsendable(error.to_string()))?;
        let request = request.map(Bytes::from);
        let mut retries_left = self.retries;
        loop {
            let sending = self.client.send(request.clone().map(Body::from));
            let response = self.within(LONGEST_CALL, sending).await?;
            if response.status().is_success() {
                return Ok(response);
            }
            let error = self.refusal(response).await;
            let is_temporary = matches!(error.code(), Some(429 | 500..));
            match error.retry_after() {
                Some(wait) if is_temporary && retries_left > 0 && wait <= LONGEST_CALL => {
                    retries_left -= 1;
                    tokio::time::sleep(wait).await;
                }
                _ => return Err(error),
            }
        }
    }

    /// What the server serves to a new connection, which takes the same way as every call.
    #[cfg(feature = "cli")]
    pub(crate) async fn server_certificate(self: Arc<Self>) -> Result<crate::Certificate, Error> {
        let last_chain = super::verifier::LastChain::default();
        let (this, kept) = (self.clone(), Some(last_chain.clone()));
        let connect =
            move || transport::client_keeping(kept, &this.credentials, &this.provider, Http::Any);
        let client = files::off_runtime(connect).await?;
        let request = Request::get("/version").body(Body::empty()).map_err(Error::invalid)?;
        self.within(LONGEST_CALL, client.send(request)).await?;
        let chain = last_chain.lock().map(|chain| chain.clone()).unwrap_or_default();
        crate::Certificate::from_chain(chain)
    }

    /// Sends a host's request, and returns whatever comes of it.
    #[cfg(feature = "kube-5")]
    pub(super) async fn forward(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<Body>, tower::BoxError> {
        let connect = || {
            let this = self.clone();
            files::off_runtime(move || {
                transport::client(&this.credentials, &this.provider, Http::One)
            })
        };
        let response = self.for_host.get_or_try_init(connect).await?.send(request).await?;
        if response.status() == hyper::StatusCode::UNAUTHORIZED {
            self.is_suspect.store(true, Ordering::Relaxed);
        }
        Ok(response)
    }

    /// The time limit is on silence, so a slow link still gets there.
    pub(super) async fn next_chunk(
        &self,
        body: &mut Body,
        longest_silence: Duration,
    ) -> Result<Option<Bytes>, ApiError> {
        let frame = self.within(longest_silence, async { body.frame().await.transpose() }).await?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Ends when these credentials are replaced or withdrawn.
    pub(super) async fn retired(&self) {
        let mut valid = self.valid_version.clone();
        let _ = valid.wait_for(|valid| valid.as_ref() != Some(&self.credentials.version)).await;
    }

    async fn read(&self, mut body: Body) -> Result<Vec<u8>, ApiError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.next_chunk(&mut body, LONGEST_CALL).await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LARGEST_OBJECT {
                return Err(ApiError::TooLarge);
            }
        }
        Ok(bytes)
    }

    async fn within<T>(
        &self,
        limit: Duration,
        step: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        let unreachable = |cause: String| {
            // Idle connections to a server that has gone silent would each cost another time-out.
            self.is_suspect.store(true, Ordering::Relaxed);
            Error::new(ErrorKind::Io, format!("cannot reach {}: {cause}", self.server))
        };
        let error = match timeout(limit, step).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(error)) => unreachable(self.explain(&error)).caused_by(error),
            Err(_) => unreachable(format!("no answer in {}", text::span(limit))),
        };
        Err(ApiError::Unreachable(error))
    }

    /// A handshake that fails for want of an algorithm does not say which one.
    fn explain(&self, error: &kube::Error) -> String {
        let cause = Rejection::behind(error).map_or_else(|| text::root_cause(error), |it| it.cause);
        let mut keys = self.credentials.trust.iter().flat_map(public_keys);
        match keys.find_map(|key| unsupported_algorithm(key, &self.provider)) {
            Some(advice) => format!("{cause}; the cluster's CA {advice}"),
            None => cause,
        }
    }

    async fn refusal(&self, response: Response<Body>) -> ApiError {
        let code = response.status().as_u16();
        if code == 401 {
            self.is_suspect.store(true, Ordering::Relaxed);
            let expiry = self.credentials.client_pair.as_ref().map(|it| it.certificate.not_after());
            if let Some(at) = expiry.filter(|expiry| *expiry < SystemTime::now()) {
                let is_a_nodes = self.credentials.node_name().is_some();
                return ApiError::ClientCertificateExpired { at, is_a_nodes };
            }
        }
        let retry_after = response.headers().get(header::RETRY_AFTER);
        let retry_after = retry_after.and_then(|value| value.to_str().ok()?.trim().parse().ok());
        let body = self.read(response.into_body()).await.unwrap_or_default();
        let status = serde_json::from_slice::<Status>(&body).ok().and_then(|status| status.message);
        ApiError::Refused {
            code,
            is_status: status.is_some(),
            message: status.unwrap_or_else(|| String::from_utf8_lossy(&body).trim().to_owned()),
            retry_after: retry_after.map(Duration::from_secs),
        }
    }

    fn is_usable(&self) -> bool {
        !self.is_suspect.load(Ordering::Relaxed)
            && self.valid_version.borrow().as_ref() == Some(&self.credentials.version)
            && self.expires.is_none_or(|end| SystemTime::now() < end)
    }
}

/// The API server takes no object over 3 MiB, and its JSON may spell one character with six.
pub(super) const LARGEST_OBJECT: usize = 20 << 20;
/// The API server gives itself 60 s for a call, and its own time-out then says more than ours.
pub(super) const LONGEST_CALL: Duration = Duration::from_secs(65);
