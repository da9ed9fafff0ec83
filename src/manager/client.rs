//! Starts a manager that gets the node's client certificate from certificates.k8s.io.

use std::path::PathBuf;
use std::sync::Arc;

use super::builder::Built;
use super::{Builder, Manager, Task};
use crate::certificate::{Pair, PairSlot, Profile};
use crate::cluster::{Api, ClientSigner, Identity, NodeKubeconfig};
use crate::{Bootstrap, Error};

impl Builder {
    /// A manager for the node's client certificate, which asks certificates.k8s.io. It needs a
    /// [`cert_dir`](Self::cert_dir), which it may share with the serving certificate, and no Node.
    ///
    /// It files with its own pair while the API server accepts that, and otherwise with `bootstrap`.
    /// Once it has a good pair it has `kubeconfig` name that: a missing one is written as a kubelet
    /// would, and of any other it keeps a copy, and keeps the server and the CA.
    ///
    /// It fails if `kubeconfig` is malformed or is not a node's, or if nothing names a cluster.
    pub fn build_client_for_cluster(
        self,
        kubeconfig: impl Into<PathBuf>,
        bootstrap: Option<Bootstrap>,
    ) -> Result<(Manager, Task), Error> {
        let cert_dir = self.cert_dir.as_deref().ok_or_else(|| {
            Error::invalid("a kubeconfig has to name the client certificate's file; set cert_dir")
        })?;
        let provider = self.provider.clone();
        let kubeconfig = NodeKubeconfig::open(&kubeconfig.into(), cert_dir, bootstrap, provider)?;
        self.client_for_cluster(kubeconfig).map(Into::into)
    }

    pub(crate) fn client_for_cluster(
        self,
        kubeconfig: Arc<NodeKubeconfig>,
    ) -> Result<Built, Error> {
        self.check_lifetime_for_cluster()?;
        let current = PairSlot::default();
        let source = kubeconfig.source(Identity::Pair(current.clone()));
        source.check_cluster(&self.provider)?;
        let api = Api::new(source, self.provider.clone());
        let (clock, is_guest) = (self.clock.clone(), self.sidecar.folder.is_guest);

        let mut opened = self.open(Profile::CLIENT)?;
        opened.current = current.clone();
        opened.use_api(&api);
        let tried = kubeconfig.clone();
        opened.try_answer = Some(Arc::new(move |pair| Box::pin(try_answer(tried.clone(), pair))));
        // A guest's caller sees to the kubeconfig, as that may be all there is to do.
        if !is_guest {
            let written = kubeconfig.clone();
            opened.write_kubeconfig = Some(Box::new(move || write_kubeconfig(&written)));
        }
        Ok(opened.without_node(ClientSigner { kubeconfig, current, clock }))
    }
}

/// A pair that the API server refuses would lock the node out, so it never replaces another. If the
/// server cannot be asked, the pair is taken, as the kubelet takes every one.
async fn try_answer(kubeconfig: Arc<NodeKubeconfig>, pair: Pair) -> Result<Pair, Error> {
    // The rotation has better words for one that is out of date, and holds one that starts soon.
    let validity = pair.certificate.not_before()..=pair.certificate.not_after();
    if validity.contains(&std::time::SystemTime::now())
        && kubeconfig.is_accepted(&pair).await == Ok(false)
    {
        return Err(Error::invalid(
            "the API server does not accept it (401), so its --client-ca-file may lack the signer's CA",
        ));
    }
    Ok(pair)
}

fn write_kubeconfig(kubeconfig: &NodeKubeconfig) -> Result<(), Error> {
    if let Some(copy) = kubeconfig.name_current_link()? {
        let (link, copy) = (kubeconfig.pair_file.display(), copy.display());
        tracing::info!("the kubeconfig now names {link}, and the old one is kept as {copy}");
    }
    Ok(())
}
