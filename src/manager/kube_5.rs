//! The part of the API that shows kube 5's client. Its names have the version in them, so that a
//! feature for the next can be on at the same time.

use super::{Builder, Manager, Task};
use crate::Error;
use crate::cluster::{HostClient, Source};

impl Builder {
    /// As [`build_for_cluster`](Self::build_for_cluster), with the host's own client, which has to
    /// have the node's rights.
    ///
    /// A client does not show its CA. So a stored certificate from a former cluster is noticed only
    /// with [`signer_ca`](Self::signer_ca), and an emptied folder is always written again.
    pub fn build_with_kube_5_client(self, client: kube::Client) -> Result<(Manager, Task), Error> {
        let (built, _) = self.for_cluster(Source::Host(HostClient(client)))?;
        Ok(built.into())
    }
}

impl Manager {
    /// A client for the host's own calls, which follows the node's client certificate as it rotates.
    ///
    /// From the manager of a client certificate, each call uses the newest pair, and fails while
    /// there is none. It never uses the bootstrap credentials. From that of a serving certificate,
    /// it has that manager's credentials. A watch that is open is not cut by a rotation.
    ///
    /// It fails for a manager that was built with no cluster, and outside a tokio runtime.
    pub fn kube_5_client(&self) -> Result<kube::Client, Error> {
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::invalid("a kube client needs a tokio runtime; make it inside one"));
        }
        let no_cluster = || Error::invalid("this manager has no cluster; build it for one");
        Ok(self.api.clone().ok_or_else(no_cluster)?.for_host())
    }
}
