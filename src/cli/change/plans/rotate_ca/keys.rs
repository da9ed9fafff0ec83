//! Makes the new CA, brings a CA's key to each control-plane node, and gets the caller a certificate.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::situation::Situation;
use crate::cli::change::engine::{Action, CaAction, Next, Step};
use crate::cli::task::Component::ApiServer;
use crate::cli::task::{Ca, CaWork, Pem};
use crate::cli::view::NodeView;

impl<'a> Situation<'a> {
    /// A node that lacks the key makes a secret, another seals the key for that, and the first
    /// opens it. So the key passes through the API only encrypted.
    pub(super) fn provide_key(&self) -> Option<Next> {
        let (ca, this_run) = (self.goal(), &self.view.ca.this_run);
        if let Some(next) =
            self.record_new_ca().or_else(|| self.make_new_ca()).or_else(|| self.endorse())
        {
            return Some(next);
        }
        let node = self.control_plane().find(|it| !has_key(it, ca))?;
        let which = ca.as_str();
        let given = self.wish.given.as_ref().filter(|_| ca == Ca::New);
        let holder = self.holder(ca);
        if given.is_none() && holder.is_none() {
            return Some(self.stop_for_lost_key());
        }
        let Some(recipient) = this_run.recipients.get(node.name()) else {
            let title = format!("Get ready to receive the {which} CA's key");
            return Some(self.on(&[node], ApiServer, title, CaWork::Offer));
        };
        let sealed = match (this_run.sealed.get(recipient), given, holder) {
            (Some(sealed), ..) => sealed.clone(),
            // If this fails, the node says that it cannot open it.
            (_, Some(given), _) => given.seal(recipient).unwrap_or_default(),
            (_, None, holder) => {
                let title = format!("Encrypt the {which} CA's key for {}", node.name());
                let work = CaWork::Seal { ca, recipient: recipient.clone() };
                return Some(self.on(&[holder?], ApiServer, title, work));
            }
        };
        let title = format!("Store the {which} CA's key");
        Some(self.on(&[node], ApiServer, title, CaWork::Keep { ca, sealed }))
    }

    /// It comes before anything that could cost the caller their access.
    pub(super) fn hand_over(&self) -> Option<Next> {
        let (ca, this_run) = (self.goal(), &self.view.ca.this_run);
        let wanted = self.wish.hand_over.as_ref().filter(|_| !this_run.has_written_kubeconfig)?;
        if let Some((like, public_key)) = &wanted.request
            && this_run.callers_certificate.is_none()
        {
            let Some(holder) = self.holder(ca) else { return Some(self.stop_for_lost_key()) };
            let (like, public_key) = (Pem(like.clone()), STANDARD.encode(public_key));
            let title = format!("Have the {} CA sign a certificate for you", ca.as_str());
            return Some(self.on(
                &[holder],
                ApiServer,
                title,
                CaWork::Certify { ca, like, public_key },
            ));
        }
        let action = Action::Ca(CaAction::WriteKubeconfig(self.record.authorities.clone()));
        Some(Next::Do(Step::new(format!("Write your next kubeconfig to {}", wanted.file), action)))
    }

    fn make_new_ca(&self) -> Option<Next> {
        let first =
            self.control_plane().next().filter(|_| self.record.authorities.new.is_none())?;
        Some(match self.view.kubeadm_config.ca_lifetime() {
            Ok(lifetime) => {
                self.on(&[first], ApiServer, "Make the new CA", CaWork::Make { lifetime })
            }
            Err(error) => Next::Stop(error.to_string()),
        })
    }

    /// Storing the key gives the endorsement, but a run may have been killed before it recorded that.
    fn endorse(&self) -> Option<Next> {
        let has_both = |it: &&NodeView| Ca::BOTH.iter().all(|ca| has_key(it, *ca));
        let node =
            self.control_plane().find(has_both).filter(|_| self.record.endorsement.is_none())?;
        let work = CaWork::Keep { ca: Ca::New, sealed: String::new() };
        Some(self.on(&[node], ApiServer, "Have the old CA vouch for the new one", work))
    }

    pub(super) fn stop_unless_key_is_kept(&self) -> Option<Next> {
        self.holder(self.goal()).is_none().then(|| self.stop_for_lost_key())
    }

    /// Only the first is recorded, since a node may trust it from then on.
    fn record_new_ca(&self) -> Option<Next> {
        let (new, endorsement) = self.view.ca.this_run.endorsed.as_ref()?;
        self.note("Record the new CA", |record| {
            if record.authorities.new.get_or_insert_with(|| new.clone()) == new {
                record.endorsement.get_or_insert_with(|| endorsement.clone());
            }
        })
    }

    fn holder(&self, ca: Ca) -> Option<&'a NodeView> {
        self.control_plane().find(|it| has_key(it, ca))
    }

    fn stop_for_lost_key(&self) -> Next {
        let cure = match self.goal() {
            Ca::New => {
                "run `prepare` with --ca-cert and --ca-key if it is your own CA, and otherwise `abort`"
            }
            Ca::Old => {
                "put it beside ca.key on one of them, as ca-old.key, or go on with the change"
            }
        };
        Next::Stop(format!(
            "no control-plane node has the {} CA's key; {cure}",
            self.goal().as_str()
        ))
    }
}

fn has_key(node: &NodeView, ca: Ca) -> bool {
    node.standing(ApiServer).is_some_and(|it| it.keys.has(ca))
}
