//! Runs a plan ahead, as if each step worked. This is what the user is shown.

use serde_json::Value;

use super::ca_forecast;
use super::journal::{Journal, Note};
use super::step::{Action, Condition, Next, Plan, Step};
use crate::Error;
use crate::cli::task::{Change, Component, Outcome, RELEASE, Renewed, Standing};
use crate::cli::view::{Installed, ScraperOutcome, Serving, Tried, View};

#[derive(Debug)]
pub(crate) struct Forecast {
    pub(crate) steps: Vec<Step>,
    /// Why they would stop short of the goal, if they would.
    pub(crate) stop: Option<String>,
}

impl Forecast {
    /// Fails if a ConfigMap cannot be edited.
    pub(crate) fn new(plan: &Plan, view: &View, journal: &Journal) -> Result<Self, Error> {
        let (mut view, mut journal) = (view.clone(), journal.clone());
        let mut steps = Vec::new();
        loop {
            match plan.next(&view, &journal) {
                Next::Do(step) => {
                    assume_done(&step, &mut view, &mut journal)?;
                    steps.push(step);
                }
                Next::Done => return Ok(Self { steps, stop: None }),
                Next::Stop(reason) => return Ok(Self { steps, stop: Some(reason) }),
            }
        }
    }

    pub(crate) fn changes(&self) -> impl Iterator<Item = &(String, Change)> {
        self.steps.iter().flat_map(Step::changes)
    }

    /// The nodes on which this component is restarted.
    pub(crate) fn restarts(&self, component: Component) -> impl Iterator<Item = &String> {
        self.steps.iter().flat_map(move |step| step.restarts(component))
    }

    /// Whether it starts any pod.
    pub(crate) fn needs_image(&self) -> bool {
        self.steps.iter().any(|it| matches!(it.action, Action::Change(_) | Action::Install(_)))
    }
}

/// Takes in what an agent has said. An API server's setting is seen in its mirror pod instead.
pub(super) fn learn(view: &mut View, node: &str, change: &Change, outcome: &Outcome) {
    if let Some(task) = change.ca_task() {
        return ca_forecast::learn(view, node, change.component(), task, outcome);
    }
    let Some(node) = view.node_mut(node) else { return };
    if change.renewal().is_some() {
        let tried =
            if matches!(outcome, Outcome::Renewed(_)) { Tried::Renewed } else { Tried::InVain };
        return node.renewals.push((change.component(), tried));
    }
    if change.component() != Component::Kubelet {
        return;
    }
    node.serving = match outcome {
        Outcome::Changed { .. } | Outcome::Unchanged if change.turns_on() => Serving::Bootstrap,
        Outcome::Changed { .. } | Outcome::Unchanged => Serving::SelfSigned,
        Outcome::OwnCertificate { file } => Serving::OwnFile(file.clone()),
        _ => Serving::Unknown,
    };
}

fn assume_done(step: &Step, view: &mut View, journal: &mut Journal) -> Result<(), Error> {
    step.before.iter().for_each(|note| journal.note(note, view));
    match &step.action {
        Action::EditTemplate(component, value) => {
            *view.template_mut(*component) = view.template(*component).with_value(value)?;
        }
        Action::SwitchScraper(edit) => {
            view.tried_scrapers.push((edit.clone(), ScraperOutcome::Verifies(0)));
        }
        Action::RestoreScraper(edit) => {
            journal.note(&Note::ScraperRestored(edit.clone().into()), view)
        }
        Action::Ca(action) => ca_forecast::assume_done(action, view)?,
        Action::Inspect(looks) => {
            for (node, changes) in looks {
                view.ca.this_run.seen_too_early.remove(node);
                let Some(node) = view.node_mut(node) else { continue };
                for component in changes.iter().map(|it| it.component()) {
                    node.set_standing(
                        component,
                        node.standing(component).or(Some(Standing::UNKNOWN)),
                    );
                }
            }
        }
        _ => {}
    }
    for (node, change) in step.changes() {
        if let Some(task) = change.ca_task() {
            let outcome = ca_forecast::hoped_for(view, node, change.component(), task);
            learn(view, node, change, &outcome);
            continue;
        }
        if change.renewal().is_some() {
            learn(view, node, change, &Outcome::Renewed(Renewed::default()));
            continue;
        }
        let outcome = Outcome::Changed { previous: vec![Value::Null] };
        journal.end(node, change, &outcome);
        learn(view, node, change, &outcome);
        if change.component() == Component::ApiServer
            && let Some(server) = view.node_mut(node).and_then(|it| it.api_server.as_mut())
        {
            let file = change.edits.first().and_then(|edit| edit.value.as_str());
            server.kubelet_authority = file.filter(|_| change.turns_on()).map(String::from);
            server.is_ready = true;
        }
    }
    step.after.iter().for_each(|note| journal.note(note, view));
    for condition in &step.awaits {
        match condition {
            Condition::Ready(addon) => {
                let earlier = view.addon_mut(*addon).take().unwrap_or_default();
                let ready = Installed {
                    is_available: true,
                    is_rolling_out: false,
                    failure: None,
                    ..earlier
                };
                *view.addon_mut(*addon) = Some(installed_by(step).unwrap_or(ready));
            }
            Condition::Published(authorities, cas) => {
                view.authority = authorities.edited(&view.authority, *cas).into();
                view.ca.this_run.published = Some(*cas);
            }
            Condition::Gone(addon) => *view.addon_mut(*addon) = None,
            Condition::ApiServerReady(node) => {
                if let Some(node) = view.node_mut(node) {
                    node.api_server.get_or_insert_default().is_ready = true;
                }
            }
        }
    }
    Ok(())
}

/// The Deployment that a step installs, once it is ready.
fn installed_by(step: &Step) -> Option<Installed> {
    let Action::Install(manifests) = &step.action else { return None };
    let container = &manifests.last()?.0["spec"]["template"]["spec"]["containers"][0];
    let flags = container["args"].as_array()?.iter().skip(1).filter_map(Value::as_str);
    Some(Installed {
        image: container["image"].as_str()?.to_owned(),
        flags: flags.map(String::from).collect(),
        release: Some(RELEASE.to_owned()),
        is_available: true,
        ..Installed::default()
    })
}
