//! What the rotation tells the outside about itself.

use std::net::IpAddr;

use super::work::{Request, Work};
use super::{Rotation, Stage};
use crate::certificate::PendingRequest;
use crate::clock::Now;
use crate::condition::Condition;
use crate::node::NodeAddress;
use crate::{Name, Reason, text};

impl Rotation {
    /// The one thing that most stands between the node and a good certificate.
    pub(crate) fn condition(&self, now: Now) -> Condition {
        let troubles = [
            &self.folder.trouble,
            &self.node.report.trouble,
            &self.signer_trouble,
            &self.node.withheld,
            &self.folder.side_file_trouble,
        ];
        if let Some(trouble) = troubles.into_iter().flatten().next() {
            return trouble.clone();
        }
        // Where a Node is followed, its report says this.
        if self.is_kubeconfig_missing && !self.settings.profile.needs_node {
            let message = "the kubeconfig or its CA file is gone, so the node is taken to have left \
                its cluster";
            return Condition::new(Reason::ApiUnreachable, message)
                .with_cure("Put the file back, or start again with bootstrap credentials.");
        }
        match (&self.work, &self.refusal) {
            (Work::Requesting(Request { pending, stage: Some(stage), .. }), _) => {
                waiting(pending, *stage)
            }
            (Work::Storing { answer, .. }, _) if now.wall < answer.certificate.not_before() => {
                let start = text::time(answer.certificate.not_before());
                let message = format!("the answer is held until it starts at {start}");
                Condition::new(Reason::AwaitingSignature, message)
                    .with_cure("Set this host's clock, which is behind the signer's.")
            }
            (_, Some(refusal)) if self.needs_certificate(now) => refusal.condition.clone(),
            _ => self.certificate_condition(now),
        }
    }

    /// `None` until it is certain.
    pub(crate) fn node_name(&self) -> Option<&str> {
        self.node_name.as_deref()
    }

    /// The IP that most clients dial.
    pub(crate) fn first_ip(&self) -> Option<IpAddr> {
        self.node.report.state.addresses().iter().find_map(NodeAddress::ip)
    }

    pub(crate) fn certificate_condition(&self, now: Now) -> Condition {
        // The manager is about to ask, so the cure that an onlooker would need does not apply.
        const CURE: &str = "A request for a new one follows by itself.";
        let noun = self.settings.profile.noun;
        let Some(current) = &self.current else {
            return Condition::new(Reason::NoCertificate, format!("there is no {noun} yet"))
                .with_cure(CURE);
        };
        if let Some(fault) = current.assessment.faults(now.wall).next() {
            let message = format!("the stored {noun} {fault}");
            return Condition::new(fault.reason(), message).with_cure(CURE);
        }
        let certificate = &current.pair.certificate;
        let message = format!(
            "the {noun} {}expires at {} and renews at {}",
            listed(certificate.names()).map(|it| format!("covers {it}, ")).unwrap_or_default(),
            text::time(certificate.not_after()),
            text::time(current.schedule.renew_at),
        );
        Condition::new(Reason::Ready, message)
    }
}

fn waiting(pending: &PendingRequest, stage: Stage) -> Condition {
    let request = &pending.keyed.request;
    let (name, profile) = (request.name(), request.profile());
    let names = listed(request.names()).unwrap_or_else(|| format!("a {}", profile.noun));
    let filed =
        format!("request {name} for {names} has waited since {}", text::time(pending.since));
    match stage {
        Stage::AwaitingApproval => Condition {
            cure: profile.approval_cure,
            ..Condition::new(Reason::AwaitingApproval, filed)
        },
        Stage::AwaitingSignature => Condition::new(
            Reason::AwaitingSignature,
            format!("{filed}, and is approved but not signed"),
        ),
    }
}

fn listed(names: &[Name]) -> Option<String> {
    (!names.is_empty()).then(|| text::list(names))
}
