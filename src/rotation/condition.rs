//! What the state machine tells the outside about itself.

use super::machine::{Asking, Work};
use super::{Request, Rotation, Stage};
use crate::certificate::uncovered;
use crate::clock::Now;
use crate::condition::Condition;
use crate::{Reason, text};

impl Rotation {
    /// The one thing that most stands between the node and a good certificate.
    pub(crate) fn condition(&self, now: Now) -> Condition {
        let withheld = self.wanted.as_ref().and_then(|wanted| wanted.withheld.as_ref());
        let troubles = [&self.folder_trouble, &self.node_trouble, &self.signer_trouble];
        if let Some(trouble) = troubles.into_iter().flatten().chain(withheld).next() {
            return trouble.clone();
        }
        match (&self.work, &self.refusal) {
            (Work::Asking(Asking { request, stage: Some(stage), .. }), _) => {
                waiting(request, *stage)
            }
            (Work::Storing(answer), _) if now.wall < answer.not_before => Condition::new(
                Reason::AwaitingSignature,
                format!(
                    "the answer is held until it starts at {}, as this host's clock is behind the \
                     signer's",
                    text::time(answer.not_before)
                ),
            ),
            (_, Some(refusal)) if self.needs_certificate(now) => refusal.condition.clone(),
            _ => self.certificate_condition(now),
        }
    }

    /// Whether the stored certificate is from the signer and valid now.
    pub(crate) fn is_ready(&self, now: Now) -> bool {
        self.current.as_ref().is_some_and(|(held, _)| held.is_good(now.wall))
    }

    pub(crate) fn has_read_node(&self) -> bool {
        self.wanted.is_some()
    }

    pub(crate) fn uncovered(&self) -> usize {
        self.uncovered
    }

    /// The outstanding request.
    pub(crate) fn request(&self) -> Option<&Request> {
        match &self.work {
            Work::Asking(asking) => Some(&asking.request),
            _ => None,
        }
    }

    fn certificate_condition(&self, now: Now) -> Condition {
        let Some((held, schedule)) = &self.current else {
            return Condition::new(Reason::NoCertificate, "there is no certificate yet");
        };
        let (from, to) = (text::time(held.not_before), text::time(held.not_after));
        match (&held.defect, &self.wanted) {
            (Some(defect), _) => defect.clone(),
            _ if !held.is_good(now.wall) => Condition::new(
                Reason::Expired,
                format!("the certificate is valid only from {from} to {to}"),
            ),
            (_, Some(wanted)) if self.uncovered > 0 => Condition::new(
                Reason::NameNotCovered,
                format!(
                    "the certificate lacks {}",
                    text::list(uncovered(&wanted.names, &held.names))
                ),
            ),
            _ => Condition::new(
                Reason::Ready,
                format!(
                    "the certificate covers {}, expires at {to} and renews at {}",
                    text::list(held.names.iter()),
                    text::time(schedule.renew_at)
                ),
            ),
        }
    }
}

fn waiting(request: &Request, stage: Stage) -> Condition {
    let (name, names) = (&request.name, text::list(request.names.iter()));
    let filed =
        format!("request {name} for {names} has waited since {}", text::time(request.since));
    match stage {
        Stage::AwaitingApproval => Condition::new(Reason::AwaitingApproval, filed),
        Stage::AwaitingSignature => Condition::new(
            Reason::AwaitingSignature,
            format!("{filed}, and is approved but not signed"),
        ),
    }
}
