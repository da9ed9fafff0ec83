//! A host's own kube client, and a kube client for a host.

use std::fmt;

use super::Api;

/// A client that a host has set up. Its server and credentials are the host's business.
#[derive(Clone)]
pub(crate) struct HostClient(pub(crate) kube::Client);

impl fmt::Debug for HostClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HostClient")
    }
}

impl Api {
    /// A client whose every call uses the credentials of its moment. One that is under way when
    /// they change, such as a watch, goes on over its own connection.
    pub(crate) fn for_host(self) -> kube::Client {
        let service = tower::service_fn(move |request| {
            let api = self.clone();
            async move { api.connection().await?.forward(request).await }
        });
        kube::Client::new(service, "default")
    }
}
