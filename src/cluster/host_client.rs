//! A kube client for a host.

use super::Api;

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
