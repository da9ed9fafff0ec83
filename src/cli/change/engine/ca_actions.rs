//! The steps of a change of CA that are not on a node.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::objects::edit_template;
use super::session::{Session, failure};
use super::step::CaAction;
use crate::cli::client::{Client, PODS, POLL};
use crate::cli::edit::Key::{Index, Name};
use crate::cli::edit::{self, Setting};
use crate::cli::survey::{
    CLIENT_CAS, CLIENT_CAS_KEY, CLUSTER_INFO, UPLOADED_CERTS, read_addon_pods,
};
use crate::cli::task::{Authorities, Cas, Component};
use crate::cli::view::{AddonPod, ENDORSEMENT_KEY, KubeadmAddon};
use crate::cluster::Selection;
use crate::{Error, text};

/// For a controller manager to become the leader, or for a pod to become ready.
const CATCHING_UP: Duration = Duration::from_secs(180);
/// A tenant can keep its own namespace from getting the bundle, so this long a halt ends the wait.
const STANDSTILL: Duration = Duration::from_secs(5);

impl Session<'_> {
    pub(super) async fn take_ca_action(&mut self, action: &CaAction) -> Result<(), Error> {
        let client = &self.client;
        match action {
            CaAction::SetForJoiners(bundle, endorsement) => {
                set_for_joiners(client, bundle, endorsement.as_deref()).await?;
            }
            CaAction::SetForClients(bundle) => {
                client.merge(CLIENT_CAS, &json!({"data": {CLIENT_CAS_KEY: bundle}})).await?;
            }
            CaAction::SetSignersFile(file) => {
                edit_template(client, Component::ApiServer, |it| {
                    it.with(Setting::KubeadmSigner, file)
                })
                .await?;
            }
            CaAction::DeleteUploadedCerts => client.delete(UPLOADED_CERTS).await?,
            CaAction::RestartPods(addon, names, at_once) => {
                for batch in names.chunks(*at_once) {
                    restart_pods(client, *addon, batch).await?;
                }
            }
            CaAction::WriteKubeconfig(authorities) => {
                let (caller, this_run) = (&self.options.caller, &mut self.view.ca.this_run);
                let caller = caller.as_ref().ok_or_else(|| failure("the caller is not known"))?;
                caller.hand_over(authorities, this_run.callers_certificate.as_ref()).await?;
                this_run.has_written_kubeconfig = true;
            }
        }
        Ok(())
    }

    /// The leading controller manager writes the bundle into one namespace after another.
    pub(super) async fn await_published(
        &mut self,
        authorities: &Authorities,
        cas: Cas,
    ) -> Result<(), Error> {
        let roots = Selection::<ConfigMap>::new("/api/v1/configmaps").named("kube-root-ca.crt");
        let lagging = |root: ConfigMap| {
            let bundle = root.data.and_then(|mut it| it.remove("ca.crt")).unwrap_or_default();
            root.metadata.namespace.filter(|_| authorities.among(&bundle) != cas)
        };
        let (mut fewest, mut last_progress) = (usize::MAX, Instant::now());
        loop {
            let left = self.client.list(&roots, lagging).await?;
            if left.len() < fewest {
                (fewest, last_progress) = (left.len(), Instant::now());
            }
            let has_begun = !left.iter().any(|it| it == "kube-system");
            if left.is_empty() || (has_begun && last_progress.elapsed() > STANDSTILL) {
                self.view.ca.this_run.published = Some(cas);
                return Ok(());
            }
            if last_progress.elapsed() > CATCHING_UP {
                return Err(failure(format!(
                    "kube-root-ca.crt does not have {} after {}; see that a \
                     kube-controller-manager leads, and run this again",
                    cas.as_str(),
                    text::span(CATCHING_UP)
                )));
            }
            sleep(POLL * (2 + left.len() as u32 / 50)).await;
        }
    }
}

async fn set_for_joiners(
    client: &Client,
    bundle: &str,
    endorsement: Option<&str>,
) -> Result<(), Error> {
    let place = [Name("clusters"), Index(0), Name("cluster"), Name("certificate-authority-data")];
    while let Some(mut object) = client.get::<ConfigMap>(CLUSTER_INFO).await? {
        let data = object.data.get_or_insert_default();
        let kubeconfig = data.entry("kubeconfig".to_owned()).or_default();
        *kubeconfig = edit::set(kubeconfig, &place, json!(STANDARD.encode(bundle)))
            .map_err(|error| error.about("the ConfigMap kube-public/cluster-info"))?;
        data.remove(ENDORSEMENT_KEY);
        data.extend(endorsement.map(|it| (ENDORSEMENT_KEY.to_owned(), it.to_owned())));
        if client.replace(CLUSTER_INFO, &object).await? {
            break;
        }
    }
    Ok(())
}

/// A rollout would halt at the first node that is down, so the pods are deleted instead.
async fn restart_pods(client: &Client, addon: KubeadmAddon, names: &[String]) -> Result<(), Error> {
    let all = async || {
        let all = read_addon_pods(client).await?.into_iter();
        Ok::<_, Error>(all.filter(|it| it.addon == addon).collect::<Vec<_>>())
    };
    let ready = async || {
        Ok::<_, Error>(all().await?.into_iter().filter(|it| it.is_ready).collect::<Vec<_>>())
    };
    let deadline = Instant::now() + CATCHING_UP;
    let pause = async || {
        sleep(2 * POLL).await;
        if Instant::now() < deadline {
            return Ok(());
        }
        Err(failure(format!(
            "a new pod of {} is not ready after {}; see `kubectl -n kube-system get pods -l \
             k8s-app={}`, and run this again",
            addon.name(),
            text::span(CATCHING_UP),
            addon.label()
        )))
    };
    while addon == KubeadmAddon::CoreDns && is_last_that_works(&all().await?, names) {
        pause().await?;
    }
    let before = ready().await?;
    for name in names {
        client.delete(&format!("{PODS}/{name}")).await?;
    }
    // kube-proxy has a pod on each node, so there the other nodes' pods do not matter.
    let is_deleted = |it: &&AddonPod| names.contains(&it.name);
    let nodes = before.iter().filter(is_deleted).map(|it| &it.node).collect::<Vec<_>>();
    let counts = |it: &&AddonPod| addon == KubeadmAddon::CoreDns || nodes.contains(&&it.node);
    while ready().await?.iter().filter(counts).count() < before.iter().filter(counts).count() {
        pause().await?;
    }
    Ok(())
}

/// As when an earlier run has replaced the others, and the new ones do not start.
fn is_last_that_works(pods: &[AddonPod], names: &[String]) -> bool {
    let (named, others): (Vec<_>, Vec<_>) = pods.iter().partition(|it| names.contains(&it.name));
    named.iter().any(|it| it.is_ready) && !others.is_empty() && !others.iter().any(|it| it.is_ready)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_pod_that_works_is_kept_while_another_does_not_start() {
        for (name, ready, expected) in [
            ("the other is ready", &[true, true][..], false),
            ("the other does not start", &[true, false], true),
            ("neither works", &[false, false], false),
            ("there is only one", &[true], false),
        ] {
            let pod = |(number, is_ready): (usize, &bool)| AddonPod {
                addon: KubeadmAddon::CoreDns,
                name: number.to_string(),
                node: String::new(),
                started: 0,
                is_ready: *is_ready,
            };
            let pods = ready.iter().enumerate().map(pod).collect::<Vec<_>>();
            assert_eq!(is_last_that_works(&pods, &["0".to_owned()]), expected, "{name}");
        }
    }
}
