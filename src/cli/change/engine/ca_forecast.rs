//! What the view makes of each step of a change of CA, be it taken or only foreseen.

use super::step::CaAction;
use crate::Error;
use crate::cli::edit::Setting;
use crate::cli::task::{
    Ca, CaReport, CaTask, CaWork, Component, Outcome, Pem, Product, Renewed, Standing,
};
use crate::cli::view::{Tried, View};
use crate::signer::Authority;

pub(super) fn assume_done(action: &CaAction, view: &mut View) -> Result<(), Error> {
    let ca = &mut view.ca;
    match action {
        CaAction::SetForJoiners(bundle, endorsement) => {
            (ca.for_joiners, ca.endorsement) = (Some(bundle.clone()), endorsement.clone());
        }
        CaAction::SetForClients(bundle) => ca.for_clients.clone_from(bundle),
        CaAction::SetSignersFile(file) => {
            view.kubeadm_config = view.kubeadm_config.with(Setting::KubeadmSigner, file)?;
        }
        CaAction::DeleteUploadedCerts => ca.has_uploaded_certs = false,
        CaAction::RestartPods(addon, ..) => ca.addon_pods.retain(|it| it.addon != *addon),
        CaAction::WriteKubeconfig(_) => ca.this_run.has_written_kubeconfig = true,
    }
    Ok(())
}

/// The outcome of work that goes well, with stand-ins for what only a node can make.
pub(super) fn hoped_for(view: &View, node: &str, component: Component, task: &CaTask) -> Outcome {
    let before = view.node(node).and_then(|it| it.standing(component));
    let product = match &task.work {
        CaWork::Issue(_) => Product::Renewed(Renewed::default()),
        CaWork::Make { .. } => match Authority::generate("the new CA") {
            Ok(new) => {
                Product::Endorsed { new: Pem(new.0.certificate), endorsement: String::new() }
            }
            Err(error) => return Outcome::Refused { reason: error.to_string() },
        },
        CaWork::Offer => Product::Recipient(node.to_owned()),
        CaWork::Seal { .. } => Product::Sealed(String::new()),
        CaWork::Certify { like, .. } => Product::Certificate(like.clone()),
        CaWork::Keep { ca: Ca::New, .. } => match task.authorities.new.clone() {
            Some(new) => Product::Endorsed { new, endorsement: String::new() },
            None => Product::Nothing,
        },
        CaWork::Look | CaWork::Trust { .. } | CaWork::Keep { .. } => Product::Nothing,
    };
    Outcome::Ca(CaReport {
        standing: before.unwrap_or(Standing::UNKNOWN).after(&task.work),
        product,
    })
}

/// Takes in what an agent has said. Only a control-plane node is asked to make anything.
pub(super) fn learn(
    view: &mut View,
    name: &str,
    component: Component,
    task: &CaTask,
    outcome: &Outcome,
) {
    let this_run = &mut view.ca.this_run;
    if let CaWork::Keep { .. } = task.work {
        this_run.recipients.remove(name);
    }
    if component == Component::Kubelet {
        this_run.seen_too_early.remove(name);
    } else if let CaWork::Issue(_) = task.work {
        this_run.seen_too_early = view.nodes.iter().map(|it| it.name().to_owned()).collect();
    }
    if let Outcome::Ca(report) = outcome {
        match (report.product.clone(), &task.work) {
            (Product::Endorsed { new, endorsement }, _) => {
                this_run.endorsed = Some((new, endorsement))
            }
            (Product::Recipient(key), _) => drop(this_run.recipients.insert(name.to_owned(), key)),
            (Product::Sealed(sealed), CaWork::Seal { recipient, .. }) => {
                this_run.sealed.insert(recipient.clone(), sealed);
            }
            (Product::Certificate(new), _) => this_run.callers_certificate = Some(new),
            _ => {}
        }
    }
    let Some(node) = view.node_mut(name) else { return };
    match outcome {
        Outcome::Ca(report) => node.set_standing(component, Some(report.standing)),
        Outcome::Refused { .. } => node.renewals.push((component, Tried::InVain)),
        _ => node.set_standing(component, None),
    }
}
