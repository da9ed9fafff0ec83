//! Starts a manager that follows its Node and asks certificates.k8s.io.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::builder::{Built, Opened};
use super::events::post_events;
use super::{Builder, Manager, Task};
use crate::certificate::Profile;
use crate::cluster::{Api, CsrSigner, OwnNode, Source};
use crate::rotation::{Authorities, Cluster, Kubeconfig, NodeReport, Pacing};
use crate::{Error, ErrorKind, node};

impl Builder {
    /// A manager that follows its Node and asks certificates.k8s.io, with the node's own
    /// credentials. The kubeconfig and the files that it names are waited for, and are read again
    /// as they change.
    pub fn build_for_cluster(
        self,
        kubeconfig: impl Into<PathBuf>,
    ) -> Result<(Manager, Task), Error> {
        let (built, _) = self.for_cluster(Source::file(kubeconfig.into()))?;
        Ok(built.into())
    }

    /// Also returns the manager's client.
    pub(crate) fn for_cluster(self, source: Source) -> Result<(Built, Api), Error> {
        self.check_lifetime_for_cluster()?;
        // Credentials that are malformed are a mistake. Those that are not there yet are normal.
        let name_in_credentials = match source.load(&self.provider) {
            Ok(credentials) => credentials.node_name().and_then(|name| node::node_name(name).ok()),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let api = Api::new(source, self.provider.clone());
        let mut opened = self.open(Profile::SERVING)?;

        let (sender, node) = watch::channel(NodeReport::default());
        let own_node = OwnNode {
            api: api.clone(),
            name: opened.builder.node_name.clone(),
            wait_for_cloud_provider: opened.builder.wait_for_cloud_provider,
            report: sender,
        };
        opened.builder.node_name = own_node.name.clone().or(name_in_credentials);
        opened.use_api(&api);

        let built = opened.assemble(CsrSigner(api.clone()), Pacing::Shared, node);
        let events = post_events(api.clone(), built.manager.clone());
        Ok((built.with(own_node.follow()).with(events), api))
    }

    pub(super) fn check_lifetime_for_cluster(&self) -> Result<(), Error> {
        if self.lifetime.is_some_and(|lifetime| lifetime < Duration::from_mins(10)) {
            return Err(Error::invalid(
                "the API server takes no lifetime under 10m; ask for at least that",
            ));
        }
        Ok(())
    }
}

impl Opened {
    /// Has each inspection read the kubeconfig behind `api`, if there is one.
    pub(super) fn use_api(&mut self, api: &Api) {
        self.api = Some(api.clone());
        if api.has_kubeconfig() {
            let api = api.clone();
            self.read_kubeconfig = Some(Box::new(move || read_kubeconfig(&api)));
        }
    }
}

/// It is the client that reads it, so the rotation never knows of a newer cluster than calls go to.
fn read_kubeconfig(api: &Api) -> Kubeconfig {
    match api.reread() {
        Ok(reading) => Kubeconfig::Names(Cluster {
            id: reading.cluster_id,
            ca: reading.trust.map(|trust| Authorities(Arc::new(trust))),
        }),
        Err(error) if error.kind() == ErrorKind::NotFound => Kubeconfig::Missing,
        Err(_) => Kubeconfig::Unreadable,
    }
}
