//! The order of the steps in each stage.

use super::gates::check_order;
use super::situation::{CaWish, Situation, looks, noting};
use crate::Error;
use crate::cli::change::engine::{Action, Journal, Next, Plan, Stage, Step};
use crate::cli::change::plans::switch::Scope;
use crate::cli::task::{Ca, CaWork, Cas};
use crate::cli::view::{CaChange, CaProgress, CaStage, View};

struct Rotation(CaWish, Scope);

pub(crate) fn rotate_ca(scope: Scope, wish: CaWish) -> Plan {
    Plan(vec![Box::new(Rotation(wish, scope))])
}

impl Stage for Rotation {
    fn next(&self, view: &View, journal: &Journal) -> Next {
        self.try_next(view, journal).unwrap_or_else(|error| Next::Stop(error.to_string()))
    }
}

impl Rotation {
    fn try_next(&self, view: &View, journal: &Journal) -> Result<Next, Error> {
        let Self(wish, scope) = self;
        check_order(wish.stage, journal.ca_change.as_ref())?;
        let recorded = journal.ca_change.as_ref().filter(|it| it.is_open_to(wish.stage));
        if recorded.is_none() && wish.stage != CaStage::Prepare {
            return Ok(Next::Done);
        }
        let first = first_record(wish, view);
        let (record, issuance) = (recorded.unwrap_or(&first), view.kubeadm_config.issuance()?);
        let is_same = |ca| record.authorities.get(ca) == wish.authorities.get(ca);
        if !is_same(Ca::Old) || (wish.authorities.new.is_some() && !is_same(Ca::New)) {
            return Ok(Next::Stop(
                "another run has begun another change; run this again".to_owned(),
            ));
        }

        let unseen = looks(view, &record.authorities, issuance);
        if !unseen.is_empty() {
            return Ok(Next::Do(Step::new("See where the change stands", Action::Inspect(unseen))));
        }
        let at = Situation { wish, scope: *scope, view, record, issuance };
        let begin = || {
            let note = || noting("Record that the change has begun", first.clone());
            let last = journal.ca_change.as_ref();
            recorded.is_none().then(|| at.stop_for_leftovers(last).unwrap_or_else(note))
        };
        let next = at.stop_for_control_plane().or_else(begin).or_else(|| match wish.stage {
            CaStage::Prepare => at.prepare(),
            CaStage::Switch => at.switch(),
            CaStage::Finish => at.finish(),
            CaStage::Abort => at.abort(),
        });
        Ok(next.or_else(|| at.complete()).unwrap_or(Next::Done))
    }
}

impl Situation<'_> {
    fn prepare(&self) -> Option<Next> {
        self.trust_both().or_else(|| self.stop_for_the_rest(&trust(Cas::BOTH)))
    }

    fn switch(&self) -> Option<Next> {
        self.trust_both()
            .or_else(|| self.stop_unless_all_trust_both())
            .or_else(|| self.begin(|record| record.has_switched = true))
            .or_else(|| self.issue())
            .or_else(|| self.stop_for_the_rest(&CaWork::Issue(self.goal())))
    }

    fn finish(&self) -> Option<Next> {
        self.catch_up().or_else(|| self.drop_the_other())
    }

    fn abort(&self) -> Option<Next> {
        self.stop_unless_key_is_kept()
            .or_else(|| self.begin(|_| {}))
            .or_else(|| self.catch_up())
            .or_else(|| self.drop_the_other())
    }

    fn catch_up(&self) -> Option<Next> {
        let is_between = self.record.has_switched && !self.record.is_dropping;
        let trust_both = || self.trust_both().or_else(|| self.stop_unless_all_trust_both());
        is_between.then(trust_both).flatten().or_else(|| self.issue())
    }

    /// The kubelets come after the bundle is published. Each then starts with the new ConfigMap,
    /// and so brings it into all its pods at once.
    fn trust_both(&self) -> Option<Next> {
        self.forget_lost_bundle()
            .or_else(|| self.provide_key())
            .or_else(|| self.delete_uploaded_certs())
            .or_else(|| self.on_control_plane(trust(Cas::BOTH)))
            .or_else(|| self.set_signers_file(Cas::BOTH))
            .or_else(|| self.set_for_joiners(Cas::BOTH))
            .or_else(|| self.await_published(Cas::BOTH))
            .or_else(|| self.on_kubelets(trust(Cas::BOTH)))
            .or_else(|| self.note_prepared())
            .or_else(|| self.restart_addons(self.record.prepared_at))
    }

    fn issue(&self) -> Option<Next> {
        let work = CaWork::Issue(self.goal());
        self.hand_over()
            .or_else(|| self.on_control_plane(work.clone()))
            .or_else(|| self.on_kubelets(work))
    }

    /// The API servers go first, since it is they that a leaked key opens.
    fn drop_the_other(&self) -> Option<Next> {
        let kept = Cas::from(self.goal());
        let were_pods_prepared = self.record.prepared_at.is_some();
        self.look_again()
            .or_else(|| self.stop_unless_none_needs_the_other())
            .or_else(|| self.begin(|record| record.is_dropping = true))
            .or_else(|| self.delete_uploaded_certs())
            .or_else(|| self.set_for_joiners(kept))
            .or_else(|| self.set_signers_file(kept))
            .or_else(|| self.on_control_plane(trust(kept)))
            .or_else(|| self.set_for_clients(kept))
            .or_else(|| self.await_published(kept))
            .or_else(|| self.on_kubelets(trust(kept)))
            .or_else(|| {
                let now = self.view.ca.now;
                self.note("Record that the CA is dropped", |it| {
                    _ = it.dropped_at.get_or_insert(now)
                })
            })
            .or_else(|| self.restart_addons(self.record.dropped_at.filter(|_| were_pods_prepared)))
            .or_else(|| self.stop_for_the_rest(&trust(kept)))
            .or_else(|| self.withdraw_endorsement())
    }

    fn begin(&self, change: impl FnOnce(&mut CaChange)) -> Option<Next> {
        let stage = self.wish.stage;
        let title = match stage {
            CaStage::Finish => "Record that there is no way back".to_owned(),
            CaStage::Abort if self.record.progress.stage == stage => {
                "Record that the new CA goes".to_owned()
            }
            _ => format!("Record that `{stage}` has begun"),
        };
        self.note(&title, |record| {
            if record.progress.stage != stage {
                (record.progress.stage, record.progress.is_complete) = (stage, false);
            }
            change(record);
        })
    }

    fn complete(&self) -> Option<Next> {
        let given_up = self.view.nodes.iter().filter(|it| !it.is_selected);
        self.note(&format!("Record that `{}` is complete", self.wish.stage), |record| {
            record.progress.is_complete = true;
            record.given_up = given_up.map(|it| it.name().to_owned()).collect();
            if record.progress.has_ended() {
                record.prepared.clear();
            }
        })
    }

    /// A controller manager that lacked the bundle has led for a while, so pods may lack it again.
    fn forget_lost_bundle(&self) -> Option<Next> {
        let is_lost = self.record.authorities.among(&self.view.authority) != Cas::BOTH;
        self.note("Record that pods may lack a CA again", |it| {
            _ = it.prepared_at.take_if(|_| is_lost)
        })
    }

    fn note_prepared(&self) -> Option<Next> {
        let prepared = self.view.nodes.iter().filter(|node| self.trusts_both(node));
        self.note("Record which nodes trust both CAs", |record| {
            record.prepared = prepared.map(|it| it.node.uid.clone()).collect();
            record.prepared_at.get_or_insert(self.view.ca.now);
        })
    }
}

/// Whether an API server is restarted for it is decided for each node.
fn trust(cas: Cas) -> CaWork {
    CaWork::Trust { cas, restart: None }
}

fn first_record(wish: &CaWish, view: &View) -> CaChange {
    CaChange {
        progress: CaProgress { stage: CaStage::Prepare, is_complete: false, since: view.ca.now },
        authorities: wish.authorities.clone(),
        endorsement: None,
        prepared: Default::default(),
        prepared_at: None,
        has_switched: false,
        is_dropping: false,
        dropped_at: None,
        given_up: Default::default(),
    }
}
