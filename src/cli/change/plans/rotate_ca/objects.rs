//! The steps on what kubeadm and Kubernetes keep of the CA in the API.

use std::path::Path;

use serde_json::{Value, json};

use super::situation::Situation;
use crate::cli::change::engine::{Action, CaAction, Condition, Next, Step};
use crate::cli::change::plans::preconditions::cluster_authority_file;
use crate::cli::edit::Setting;
use crate::cli::task::{Ca, CaWork, Cas, Component};
use crate::cli::view::{AddonPod, KubeadmAddon, SIGNER_FILE};

impl Situation<'_> {
    /// A control-plane node that joined from it would get the CA and its key as they were.
    pub(super) fn delete_uploaded_certs(&self) -> Option<Next> {
        let title = "Delete the Secret kubeadm-certs, which has a copy of the CA";
        self.view.ca.has_uploaded_certs.then(|| step(title, CaAction::DeleteUploadedCerts))
    }

    /// Without this, an upgrade would have the controller manager sign from a bundle, and so fail.
    pub(super) fn set_signers_file(&self, cas: Cas) -> Option<Next> {
        let ours = json!(Path::new(&cluster_authority_file(self.view)).with_file_name(SIGNER_FILE));
        let found = Setting::KubeadmSigner.read(&self.view.kubeadm_config.text).unwrap_or_default();
        let (verb, value) = match cas {
            Cas::BOTH if found != ours => ("Set", ours),
            Cas::BOTH => return None,
            _ if found == ours => ("Unset", Value::Null),
            _ => return None,
        };
        let title = format!("{verb} --cluster-signing-cert-file in the ConfigMap kubeadm-config");
        Some(step(title, CaAction::SetSignersFile(value)))
    }

    pub(super) fn set_for_joiners(&self, cas: Cas) -> Option<Next> {
        let (authorities, bundle) = (&self.record.authorities, self.view.ca.for_joiners.as_ref()?);
        // A run that is killed in `finish` still needs the one that is there.
        let source =
            if cas == Cas::BOTH { &self.record.endorsement } else { &self.view.ca.endorsement };
        let endorsement = source.clone().filter(|_| cas.has(Ca::New));
        let held = authorities.among(bundle);
        let is_due = held != Cas::NONE && (held != cas || self.view.ca.endorsement != endorsement);
        is_due.then(|| {
            let title = format!("Have cluster-info give {} to nodes that join", cas.as_str());
            step(title, CaAction::SetForJoiners(authorities.edited(bundle, cas), endorsement))
        })
    }

    pub(super) fn withdraw_endorsement(&self) -> Option<Next> {
        let bundle = self.view.ca.endorsement.as_ref().and(self.view.ca.for_joiners.clone())?;
        let title = "Take the old CA's signature of the new one out of cluster-info";
        Some(step(title, CaAction::SetForJoiners(bundle, None)))
    }

    /// The API servers add each CA to it, and take none out.
    pub(super) fn set_for_clients(&self, cas: Cas) -> Option<Next> {
        let (authorities, bundle) = (&self.record.authorities, &self.view.ca.for_clients);
        (!authorities.among(bundle).is_within(cas)).then(|| {
            let other = self.goal().other().as_str();
            let title = format!("Take the {other} CA out of extension-apiserver-authentication");
            step(title, CaAction::SetForClients(authorities.edited(bundle, cas)))
        })
    }

    /// kube-system may have the bundle long before other namespaces, whose pods the kubelets serve too.
    pub(super) fn await_published(&self, cas: Cas) -> Option<Next> {
        let authorities = &self.record.authorities;
        let kubelets_follow = || self.on_kubelets(CaWork::Trust { cas, restart: None }).is_some();
        let is_unsure = self.view.ca.this_run.published != Some(cas) && kubelets_follow();
        (is_unsure || authorities.among(&self.view.authority) != cas).then(|| {
            let title = format!("Wait until kube-root-ca.crt gives {} to pods", cas.as_str());
            Next::Do(Step::waiting(title, vec![Condition::Published(authorities.clone(), cas)]))
        })
    }

    /// Those that started before `moment`, on nodes where a new one can start.
    pub(super) fn restart_addons(&self, moment: Option<i64>) -> Option<Next> {
        let is_due = |pod: &&AddonPod| {
            let node = self.view.node(&pod.node).filter(|it| it.is_selected && !it.is_down);
            moment.is_some_and(|moment| pod.started < moment)
                && node.is_some_and(|it| it.standing(Component::Kubelet).is_some())
        };
        KubeadmAddon::ALL.into_iter().find_map(|addon| {
            let due = self.view.ca.addon_pods.iter().filter(|it| it.addon == addon).filter(is_due);
            let names = due.map(|it| it.name.clone()).collect::<Vec<_>>();
            let at_once = if addon == KubeadmAddon::CoreDns { 1 } else { self.scope.batch };
            let title = format!("Restart the pods of {}", addon.name());
            (!names.is_empty()).then(|| step(title, CaAction::RestartPods(addon, names, at_once)))
        })
    }
}

fn step(title: impl Into<String>, action: CaAction) -> Next {
    Next::Do(Step::new(title, Action::Ca(action)))
}
