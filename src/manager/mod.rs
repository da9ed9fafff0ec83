//! Runs the rotation on tokio, and gives the host a handle to it.

mod builder;
#[cfg(feature = "kube")]
mod client;
#[cfg(feature = "kube")]
mod cluster;
#[cfg(feature = "kube")]
mod events;
mod executor;
mod files;
#[cfg(feature = "kube-5")]
mod kube_5;
mod resolver;
mod standalone;
mod status;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustls::client::ResolvesClientCert;
use rustls::server::ResolvesServerCert;
use tokio::sync::watch;

pub use builder::Builder;
#[cfg(feature = "cli")]
pub(crate) use builder::Built;
use executor::Orders;
#[cfg(feature = "cli")]
pub(crate) use files::SharedFolder;
use resolver::Resolver;
pub use status::Status;

use crate::{Certificate, Error, ErrorKind, KeyAndChain};

/// A handle to the manager of a serving or a client certificate. Clones share the manager.
#[derive(Clone)]
pub struct Manager {
    status: watch::Receiver<Status>,
    resolver: Arc<Resolver>,
    orders: Arc<Orders>,
    /// Its way to the API server, if it has one.
    #[cfg(feature = "kube")]
    #[cfg_attr(not(feature = "kube-5"), expect(dead_code, reason = "it is for `kube_5_client`"))]
    api: Option<crate::cluster::Api>,
}

impl Manager {
    /// A resolver for [`rustls::ConfigBuilder::with_cert_resolver`] that always has the newest
    /// certificate.
    ///
    /// Handshakes fail until there is one. An expired certificate is served until it is replaced,
    /// because this host's clock may be the one that is wrong.
    pub fn resolver(&self) -> Arc<dyn ResolvesServerCert> {
        self.resolver.clone()
    }

    /// The same for `with_client_cert_resolver`, from the manager of a client certificate.
    ///
    /// A connection keeps the certificate that it was opened with, and so does a resumed session.
    /// So turn resumption off, and open new connections when the certificate [changes](Self::changed).
    pub fn client_resolver(&self) -> Arc<dyn ResolvesClientCert> {
        self.resolver.clone()
    }

    /// A copy of the pair that the resolver has now, for a host with another TLS library. Take a
    /// new one whenever the status [changes](Self::changed).
    pub fn key_and_chain(&self) -> Option<KeyAndChain> {
        self.resolver.0.get().map(|pair| KeyAndChain::of(&pair))
    }

    /// The stored certificate, if there is one.
    pub fn certificate(&self) -> Option<Certificate> {
        self.status.borrow().certificate.clone()
    }

    /// Where the manager stands now.
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Waits until a valid certificate from the signer is stored. It fails only if the [`Task`] is
    /// dropped first.
    pub async fn ready(&self) -> Result<Certificate, Error> {
        let status = self.wait_for(Status::is_ready).await?;
        status.certificate.ok_or_else(stopped)
    }

    /// Waits until the status differs from the last that this handle's `changed` gave. Quick
    /// changes may be merged. It fails only if the [`Task`] is dropped.
    pub async fn changed(&mut self) -> Result<Status, Error> {
        self.status.changed().await.map_err(|_| stopped())?;
        Ok(self.status.borrow_and_update().clone())
    }

    /// Asks for a new certificate now, even during the wait that follows a denial. A request that
    /// is already waiting counts as the new one.
    pub fn renew_now(&self) {
        self.orders.renew.notify_one();
    }

    /// Waits until the status passes `test`, which it may do at once. Quick changes may be merged.
    /// It fails only if the [`Task`] ends first.
    pub async fn wait_for(&self, mut test: impl FnMut(&Status) -> bool) -> Result<Status, Error> {
        let mut watched = self.status.clone();
        loop {
            // On a copy, so that `test` holds no lock and may use this handle.
            let status = watched.borrow_and_update().clone();
            if test(&status) {
                return Ok(status);
            }
            watched.changed().await.map_err(|_| stopped())?;
        }
    }

    /// Has the [`Task`] finish any write and end, and waits until it has, so that another manager can
    /// take the folder. A request that is waiting stays saved. The task has to be polled or dropped.
    pub async fn shutdown(&self) {
        self.orders.stop.notify_one();
        let _ = self.wait_for(|_| false).await;
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Manager").field(&self.status()).finish()
    }
}

/// The manager's work, for the host to spawn on tokio. Only [`Manager::shutdown`] ends it.
///
/// Dropping it stops the manager and frees its folder, so that another can be built at once. If a
/// write is under way, the drop waits for it. The resolver keeps its last certificate.
#[must_use = "a manager does nothing until its task is spawned"]
pub struct Task(Pin<Box<dyn Future<Output = ()> + Send>>);

impl Future for Task {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "the manager's task has ended; spawn it and keep it running")
}
