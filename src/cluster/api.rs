//! Calls to the API server, each bounded in time and size, on credentials that may change.

use std::fmt;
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

use super::credentials::Credentials;
use super::{Source, exec, transport};
use crate::clock::WAKE_UP;
use crate::{Error, ErrorKind, SignerError, text};

/// A client for the API server. Clones share its connections.
#[derive(Clone)]
pub(crate) struct Api(Arc<Shared>);

struct Shared {
    source: Source,
    provider: Arc<CryptoProvider>,
    connection: Mutex<Option<Arc<Connection>>>,
}

/// A pool of connections that all use one set of credentials.
pub(crate) struct Connection {
    pub(crate) credentials: Credentials,
    client: kube::Client,
    expires: Option<SystemTime>,
    /// A call failed in a way that new credentials, or new connections, could mend.
    is_suspect: AtomicBool,
    /// Set when the credentials have changed, so that open watches move to the new ones.
    pub(super) is_replaced: watch::Sender<bool>,
}

impl Api {
    pub(crate) fn new(source: Source, provider: Arc<CryptoProvider>) -> Self {
        Self(Arc::new(Shared { source, provider, connection: Mutex::default() }))
    }

    /// A client that repeats a call when the server asks for that with Retry-After, as kubectl
    /// does. It suits a command that has no retry loop of its own.
    pub(crate) fn with_retries(source: Source, provider: Arc<CryptoProvider>) -> Self {
        Self::new(source, provider)
    }

    /// The connection to use now. The credentials are read again after a failure or their expiry.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, ApiError> {
        let mut slot = self.0.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|it| it.is_usable()) {
            return Ok(connection.clone());
        }
        let Shared { source, provider, .. } = &*self.0;
        let mut credentials = source.load(provider)?;
        let expires = exec::authenticate(&mut credentials, provider).await?;
        let connection = Arc::new(Connection {
            client: transport::client(&credentials, provider)?,
            credentials,
            expires,
            is_suspect: false.into(),
            is_replaced: watch::Sender::new(false),
        });
        if let Some(old) = slot.replace(connection.clone()) {
            old.retire_unless_same(&connection.credentials);
        }
        Ok(connection)
    }

    /// Looks for changed credential files at each wake-up. It never ends.
    pub(crate) async fn refresh_credentials(self) {
        loop {
            tokio::time::sleep(WAKE_UP).await;
            let in_use = self.0.connection.lock().await.clone();
            // Files that are half written leave the last good ones in use.
            if let (Some(in_use), Ok(latest)) = (in_use, self.0.source.load(&self.0.provider)) {
                in_use.retire_unless_same(&latest);
            }
        }
    }

    /// Sends a request and parses its reply.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        request: Result<Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<T, ApiError> {
        let connection = self.connection().await?;
        let response = connection.send(request).await?;
        parse(&connection.read(response).await?)
    }
}

impl Connection {
    /// Sends a request, and returns the body of a successful reply.
    pub(crate) async fn send(
        &self,
        request: Result<Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Body, ApiError> {
        let request = request.map_err(|error| ApiError::Unsendable(error.to_string()))?;
        let response = self.bounded(self.client.send(request.map(Body::from))).await?;
        match response.status().is_success() {
            true => Ok(response.into_body()),
            false => Err(self.refusal(response).await),
        }
    }

    /// The time limit is on silence, so a slow link still gets there.
    pub(super) async fn next_chunk(&self, body: &mut Body) -> Result<Option<Bytes>, ApiError> {
        let frame = self.bounded(async { body.frame().await.transpose() }).await?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    async fn read(&self, mut body: Body) -> Result<Vec<u8>, ApiError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.next_chunk(&mut body).await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LARGEST_OBJECT {
                return Err(ApiError::TooLarge);
            }
        }
        Ok(bytes)
    }

    pub(super) fn broken(&self, cause: impl fmt::Display) -> ApiError {
        // Idle connections to a server that has gone silent would each cost another time-out.
        self.is_suspect.store(true, Ordering::Relaxed);
        let server = self.credentials.server.to_string();
        ApiError::Unreachable(format!("cannot reach {}: {cause}", server.trim_end_matches('/')))
    }

    async fn bounded<T>(&self, step: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        match timeout(LONGEST_SILENCE, step).await {
            Ok(Ok(done)) => Ok(done),
            Ok(Err(error)) => Err(self.broken(text::root_cause(&error))),
            Err(_) => Err(self.broken(format!("no answer in {}", text::span(LONGEST_SILENCE)))),
        }
    }

    async fn refusal(&self, response: Response<Body>) -> ApiError {
        let code = response.status().as_u16();
        let retry_after = response.headers().get(header::RETRY_AFTER);
        let retry_after = retry_after.and_then(|value| value.to_str().ok()?.trim().parse().ok());
        let body = self.read(response.into_body()).await.unwrap_or_default();
        if code == 401 {
            self.is_suspect.store(true, Ordering::Relaxed);
        }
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
            && self.expires.is_none_or(|end| SystemTime::now() < end)
    }

    fn retire_unless_same(&self, latest: &Credentials) {
        if self.credentials.fingerprint != latest.fingerprint
            && !self.is_replaced.send_replace(true)
        {
            tracing::info!("the credentials have changed; using the new ones");
            self.is_suspect.store(true, Ordering::Relaxed);
        }
    }
}

/// Escapes a name for a URL's path. A request's name may hold spaces, `?` or `#`.
pub(crate) fn path_segment(name: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    name.bytes().map(escape).collect()
}

pub(super) fn parse<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(bytes).map_err(|error| {
        let error = text::quoted(&error.to_string());
        ApiError::Unreachable(format!("the server's reply is not from the Kubernetes API: {error}"))
    })
}

/// Why a call failed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ApiError {
    /// The call could not be made, or its reply is of no use.
    Local(Error),
    /// A name is too long for a URL, for one.
    Unsendable(String),
    Unreachable(String),
    WrongIdentity(String),
    TooLarge,
    Refused {
        code: u16,
        message: String,
        /// The reply is the API server's own, and not that of a proxy or of a proxied kubelet.
        is_status: bool,
        retry_after: Option<Duration>,
    },
}

impl ApiError {
    pub(crate) fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// Whether this one request was found wrong, so that other calls may still work.
    pub(crate) fn is_about_the_request(&self) -> bool {
        matches!(
            self,
            Self::Unsendable(_) | Self::Refused { code: 400 | 413 | 414 | 422 | 431, .. }
        )
    }

    pub(super) fn is_missing_file(&self) -> bool {
        matches!(self, Self::Local(error) if error.kind() == ErrorKind::NotFound)
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(error) => error.fmt(f),
            Self::Unsendable(cause) | Self::Unreachable(cause) | Self::WrongIdentity(cause) => {
                f.write_str(cause)
            }
            Self::TooLarge => {
                f.write_str("an object from the API server is larger than the limit of 20 MiB")
            }
            Self::Refused { code: 401, .. } => f.write_str(
                "the API server does not accept the credentials (401); they may have expired",
            ),
            Self::Refused { code, message, .. } => {
                write!(f, "the API server answered {code}: {}", text::printable(message))
            }
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Local(error) => error,
            ApiError::Refused { code: 403, .. } => {
                Self::new(ErrorKind::Io, format!("{error}; grant that right"))
            }
            ApiError::Refused { code: 400 | 401, .. } => Self::new(ErrorKind::Io, error),
            _ => Self::new(ErrorKind::Io, format!("{error}; check the kubeconfig and the network")),
        }
    }
}

impl From<ApiError> for SignerError {
    fn from(error: ApiError) -> Self {
        let converted = match error {
            ApiError::Refused { code: 401 | 403, .. } | ApiError::WrongIdentity(_) => {
                Self::forbidden(&error)
            }
            _ => Self::unreachable(&error),
        };
        Self { retry_after: error.retry_after(), ..converted }
    }
}

/// The API server takes no object over 3 MiB, and its JSON may spell one character with six.
pub(super) const LARGEST_OBJECT: usize = 20 << 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
