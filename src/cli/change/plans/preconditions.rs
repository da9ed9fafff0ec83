//! Whether a switched kubelet will get a certificate, and whether the API servers will accept it.

use std::collections::BTreeSet;

use crate::cli::change::engine::{Action, Step, refusal};
use crate::cli::task::Component;
use crate::cli::view::{CommandLine, SIGNER_FILE, View};
use crate::{Error, text};

/// The CA file that the API servers are to verify kubelets with. One that is in use comes first,
/// because it is known to work.
pub(super) fn authority_file(view: &View) -> String {
    let recorded = view.kubeadm_config.value.as_str().filter(|file| !file.is_empty());
    let known = authorities_in_use(view).pop_first().or(recorded);
    known.map_or_else(|| cluster_authority_file(view), String::from)
}

/// Refuses a change of this component that does not go with the CA files that are in use today.
pub(super) fn check_trust(component: Component, steps: &[Step], view: &View) -> Result<(), Error> {
    let changes_it = |step: &Step| match step.action {
        Action::EditTemplate(edited, _) => edited == component,
        _ => step.restarts(component).next().is_some(),
    };
    let (in_use, cluster_file) = (authorities_in_use(view), cluster_authority_file(view));
    let files = text::list(&in_use);
    match component {
        _ if !steps.iter().any(changes_it) => Ok(()),
        Component::Kubelet if in_use.iter().any(|file| *file != cluster_file) => {
            Err(refusal(format!(
                "API servers verify kubelets with {files}, and may refuse a certificate from the \
                 cluster's CA, {cluster_file}; take the manual way"
            )))
        }
        Component::ApiServer if in_use.len() > 1 => Err(refusal(format!(
            "the API servers verify kubelets with different files ({files}); pick one"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn check_signer(view: &View) -> Result<(), Error> {
    if view.authority.is_empty() {
        return Err(refusal(
            "the ConfigMap kube-root-ca.crt shows no CA; kube-controller-manager publishes it soon \
             after it starts, so see that it runs, and try again",
        ));
    }
    if view.controller_managers.is_empty() {
        return Err(refusal("nothing signs: no kube-controller-manager pod shows; start one"));
    }
    // Any of them can be the leader.
    view.controller_managers.iter().find_map(signing_fault).map_or(Ok(()), |it| Err(refusal(it)))
}

fn authorities_in_use(view: &View) -> BTreeSet<&str> {
    view.api_servers().filter_map(|server| server.kubelet_authority.as_deref()).collect()
}

pub(super) fn cluster_authority_file(view: &View) -> String {
    let folder = view.kubeadm_config.field("certificatesDir");
    let folder = folder.as_deref().unwrap_or("/etc/kubernetes/pki");
    format!("{}/ca.crt", folder.trim_end_matches('/'))
}

fn signing_fault(manager: &CommandLine) -> Option<&'static str> {
    let controllers = manager.values("controllers").flat_map(|list| list.split(','));
    let controllers = controllers.collect::<Vec<_>>();
    let has = |sign: &str| {
        let names = ["csrsigning", "certificatesigningrequest-signing-controller"];
        names.iter().any(|name| controllers.contains(&format!("{sign}{name}").as_str()))
    };
    let runs = controllers.is_empty() || has("") || (controllers.contains(&"*") && !has("-"));
    let own_file = manager.value("cluster-signing-kubelet-serving-cert-file");
    let file = own_file.or(manager.value("cluster-signing-cert-file"));
    if !runs {
        Some("nothing signs: turn csrsigning on in kube-controller-manager's --controllers")
    } else if file.is_none() {
        Some(
            "nothing signs: kube-controller-manager has no --cluster-signing-cert-file, as with \
             an external CA; give it one",
        )
    } else if file != manager.value("root-ca-file")
        && !file.is_some_and(|it| it.ends_with(SIGNER_FILE))
    {
        Some("a separate CA signs the kubelets' certificates; take the manual way, with that CA")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_manager_that_would_not_sign_is_recognised() {
        const SIGNS: &str = "--root-ca-file=/ca.crt --cluster-signing-cert-file=/ca.crt";
        const OWN: &str = "--root-ca-file=/ca.crt --cluster-signing-kubelet-serving-cert-file";
        for (name, flags, fault) in [
            ("kubeadm's", format!("{SIGNS} --controllers=*,bootstrapsigner,tokencleaner"), None),
            ("named", format!("{SIGNS} --controllers csrsigning"), None),
            ("turned off", format!("{SIGNS} --controllers=*,-csrsigning"), Some("--controllers")),
            ("left out", format!("{SIGNS} --controllers=job"), Some("--controllers")),
            ("an external CA", "--cluster-signing-cert-file=".to_owned(), Some("external CA")),
            ("a file for each signer", format!("{OWN}=/ca.crt"), None),
            ("another CA", format!("{SIGNS} --cluster-signing-cert-file=/b"), Some("separate CA")),
            ("a change of CA", format!("{SIGNS} --cluster-signing-cert-file=/ca-signer.crt"), None),
            ("a CA for kubelets", format!("{OWN}=/kubelets.crt"), Some("separate CA")),
        ] {
            let found = signing_fault(&flags.split(' ').collect());
            assert_eq!(found.is_some(), fault.is_some(), "{name}");
            assert!(found.unwrap_or_default().contains(fault.unwrap_or_default()), "{name}");
        }
    }
}
