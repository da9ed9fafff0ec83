//! Takes the steps of a plan, one after another, and decides none of them.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::consent::Consent;
use super::console::{Event, Proposal};
use super::difference::differences;
use super::forecast::Forecast;
use super::lock::Lock;
use super::session::{Session, failure};
use super::step::{Action, Next, Plan, Step};
use super::{objects, pod, rights};
use crate::Error;
use crate::cli::signals::Interruption;
use crate::cli::task::{Access, Assignment, Change, Component, Task, Work};
use crate::cli::view::{NodeView, Serving};

/// An inspection changes nothing, so its batches need not be as small as `--batch`.
const INSPECTED_AT_ONCE: usize = 50;
/// A step that has had no effect this often will have none.
const MOST_ATTEMPTS: u8 = 4;
/// How often the whole cluster is read, beyond what the first forecast calls for.
const MOST_SURPRISES: usize = 30;

pub(super) struct Driver<'a> {
    pub(super) session: Session<'a>,
    plan: &'a Plan,
    consent: Consent,
    /// How often each title was tried, on each node or on none.
    attempts: HashMap<String, HashMap<String, u8>>,
}

/// What a run holds while it changes the cluster.
pub(super) struct Guards<'a> {
    pub(super) lock: &'a Lock,
    pub(super) interruption: &'a Interruption,
    /// Set while pods are out, which a signal lets finish.
    pub(super) has_pods: &'a Cell<bool>,
}

impl<'a> Driver<'a> {
    pub(super) fn new(session: Session<'a>, plan: &'a Plan) -> Self {
        Self { session, plan, consent: Consent::default(), attempts: HashMap::new() }
    }

    /// The plan's steps, after those that the engine adds to any plan.
    pub(super) async fn forecast(&mut self) -> Result<Forecast, Error> {
        let session = &mut self.session;
        let mut forecast = loop {
            let forecast = Forecast::new(self.plan, &session.view, &session.journal)?;
            let is_unread =
                |name: &&String| session.view.node(name).is_some_and(|it| it.exposure.is_none());
            let unread = forecast.restarts(Component::Kubelet).filter(is_unread);
            let unread = unread.cloned().collect::<Vec<_>>();
            if unread.is_empty() {
                break forecast;
            }
            drop(forecast);
            let (observer, view) = session.observer();
            observer.refresh_nodes(view, &unread).await?;
        };

        let mut uninspected = BTreeMap::<String, Vec<Change>>::new();
        for (node, change) in forecast.changes() {
            if session.access_for(node, change.component()).is_none() {
                let changes = uninspected.entry(node.clone()).or_default();
                if changes.iter().all(|it| it.component() != change.component()) {
                    changes.push(change.clone());
                }
            }
        }
        // A plan that begins with a look of its own cannot say yet what it will change.
        let looks_first =
            forecast.steps.first().is_some_and(|it| matches!(it.action, Action::Inspect(_)));
        if !uninspected.is_empty() && !looks_first {
            let action = Action::Inspect(uninspected.into_iter().collect());
            forecast.steps.insert(0, Step::new("Check that each change is safe to make", action));
        }
        let is_up = |node: &String| session.view.node(node).is_some_and(|it| !it.is_down);
        let left = pod::list_ours(&session.client, |pod| Some(pod.node).filter(is_up)).await?;
        if !left.is_empty() {
            let step = Step::new("Wait for an earlier run's pod", Action::Collect(left));
            forecast.steps.insert(0, step);
        }
        Ok(forecast)
    }

    /// Checks the preconditions, and shows the forecast.
    pub(super) async fn propose(&self, forecast: &Forecast, is_revised: bool) -> Result<(), Error> {
        let Session { client, options, console, image, view, .. } = &self.session;
        let about = if is_revised { "the cluster has changed" } else { "nothing was changed" };
        self.session.preflight(self.plan, forecast).await.map_err(|error| error.about(about))?;
        let shown = if options.shows_differences { &forecast.steps[..] } else { &[] };
        let differences = differences(client, shown, view).await?;
        let image = &image.reference;
        console.tell(Event::Proposed(Proposal { forecast, view, image, differences, is_revised }))
    }

    /// Whether the user agrees to what was proposed.
    pub(super) async fn get_consent(&mut self, forecast: &Forecast) -> Result<bool, Error> {
        let Session { options, console, view, .. } = &self.session;
        let is_given = options.is_confirmed || console.ask().await?;
        if is_given {
            self.consent.give(&forecast.steps, view);
        }
        Ok(is_given)
    }

    /// Goes on until the plan is done. `expected` is the number of steps that were proposed.
    pub(super) async fn drive(
        &mut self,
        expected: usize,
        guards: &Guards<'_>,
    ) -> Result<(), Error> {
        // The cluster may have changed while the question stood.
        let mut asks_again = !self.session.options.is_confirmed;
        for _ in 0..expected + MOST_SURPRISES {
            self.session.journal = objects::read_journal(&self.session.client).await?;
            let (observer, view) = self.session.observer();
            observer.refresh(view).await?;
            // `configz` cannot tell a `tlsCertFile` at the default path from none, as an agent can.
            let may_differ = |node: &NodeView| !matches!(node.serving, Serving::OwnFile(_));
            observer.ask_kubelets(view, |node| asks_again && may_differ(node)).await;
            if self.session.options.extras.ca {
                self.session.withdraw_ca_pods().await?;
            }
            let forecast = self.forecast().await?;

            let view = &self.session.view;
            if !forecast.steps.iter().all(|step| self.consent.covers(step, view)) {
                self.propose(&forecast, true).await?;
                if !self.get_consent(&forecast).await? {
                    return Err(failure("the rest was not done; run this again to go on"));
                }
                asks_again = !self.session.options.is_confirmed;
                continue;
            }
            let Some(first) = forecast.steps.first().cloned() else {
                // The end rests on what the kubelets say now, and not only on what their pods said.
                if std::mem::replace(&mut asks_again, true) {
                    return forecast.stop.map_or(Ok(()), |reason| Err(failure(reason)));
                }
                continue;
            };
            // So does an API server's restart, which is too costly to be made in vain.
            if !asks_again && first.restarts(Component::ApiServer).next().is_some() {
                asks_again = true;
                continue;
            }
            // What an earlier run's pod reports may be days old.
            asks_again = matches!(first.action, Action::Collect(_));
            let run = forecast.steps.iter().take_while(|step| step.title == first.title);
            let nodes = run.map(|step| step.nodes().len()).sum();
            drop(forecast);
            if first.restarts(Component::Kubelet).next().is_some() {
                self.restart_kubelets(&first.title, nodes, guards).await?;
            } else {
                self.take(&first, nodes, guards).await?;
            }
        }
        Err(failure("the cluster keeps changing; run this again once it has settled"))
    }

    /// Takes batches of this title for as long as the plan gives them. Each rests on a fresh look
    /// at its own nodes, and on no new list of the others.
    async fn restart_kubelets(
        &mut self,
        title: &str,
        mut nodes_left: usize,
        guards: &Guards<'_>,
    ) -> Result<(), Error> {
        let mut fresh = HashSet::new();
        while let Next::Do(step) = self.plan.next(&self.session.view, &self.session.journal)
            && step.title == title
        {
            let nodes = step.nodes();
            let stale = nodes.iter().filter(|node| fresh.insert(node.to_string()));
            let stale = stale.map(|node| node.to_string()).collect::<Vec<_>>();
            if !stale.is_empty() {
                let (observer, view) = self.session.observer();
                observer.refresh_nodes(view, &stale).await?;
                continue;
            }
            let is_inspected =
                |node: &&String| self.session.access_for(node, Component::Kubelet).is_some();
            if !self.consent.covers(&step, &self.session.view) || !nodes.iter().all(is_inspected) {
                break;
            }

            let healthy = self.session.healthy_pods(&nodes);
            self.take(&step, nodes_left, guards).await?;
            nodes_left = nodes_left.saturating_sub(nodes.len());
            self.session.await_budgets(&healthy).await?;
            let (observer, view) = self.session.observer();
            observer.refresh_control_plane(view).await?;
            observer.refresh_addons(view).await?;
            fresh.clear();
        }
        Ok(())
    }

    async fn take(
        &mut self,
        step: &Step,
        nodes_left: usize,
        guards: &Guards<'_>,
    ) -> Result<(), Error> {
        self.count_attempt(step)?;
        guards.go_on().await?;
        let session = &mut self.session;
        session.console.tell(Event::Began(step, nodes_left))?;
        session.note(step.before.as_ref()).await?;
        let timeout = session.options.timeout;
        let assign = |node: &String, work, access: Option<&Access>| {
            let access = access.cloned().unwrap_or_else(Access::for_inspection);
            Assignment::new(Task { node: node.clone(), work }, access, timeout)
        };
        match &step.action {
            Action::None => {}
            Action::EditTemplate(component, value) => {
                objects::edit_template(&session.client, *component, |it| it.with_value(value))
                    .await?;
            }
            Action::Install(manifests) => objects::install(&session.client, manifests).await?,
            Action::Remove(manifests) => objects::remove(&session.client, manifests).await?,
            Action::SwitchScraper(edit) => session.switch_scraper(edit).await?,
            Action::RestoreScraper(edit) => session.restore_scraper(edit).await?,
            Action::Ca(action) => session.take_ca_action(action).await?,
            Action::Collect(nodes) => guards.with_pods(session.collect(nodes)).await?,
            Action::Inspect(nodes) => {
                for batch in nodes.chunks(INSPECTED_AT_ONCE.max(session.options.batch)) {
                    guards.go_on().await?;
                    let assignments = batch.iter().map(|(node, changes)| {
                        assign(node, Work::Inspect(changes.clone()), session.wider_access.get(node))
                    });
                    guards.with_pods(session.send(assignments.collect())).await?;
                }
            }
            Action::Change(changes) => {
                let assignments = changes.iter().map(|(node, change)| {
                    assign(
                        node,
                        Work::Make(change.clone()),
                        session.access_for(node, change.component()),
                    )
                });
                guards.with_pods(session.send(assignments.collect())).await?;
            }
        }
        if matches!(step.action, Action::Collect(_))
            || step.restarts(Component::ApiServer).next().is_some()
        {
            rights::revoke(&session.client, false).await?;
        }
        session.note(step.after.as_ref()).await?;
        for condition in &step.awaits {
            session.await_condition(condition).await?;
        }
        Ok(())
    }

    fn count_attempt(&mut self, step: &Step) -> Result<(), Error> {
        // A node whose inspections come to no end gets an obstacle.
        if matches!(step.action, Action::Inspect(_)) {
            return Ok(());
        }
        let attempts = self.attempts.entry(step.title.clone()).or_default();
        let (nodes, no_node) = (step.nodes(), String::new());
        for node in if nodes.is_empty() { vec![&no_node] } else { nodes } {
            let count = attempts.entry(node.clone()).or_default();
            if *count == MOST_ATTEMPTS {
                return Err(failure(format!(
                    "\"{step}\" has to be done again and again; find out what undoes it, and run \
                     this again"
                )));
            }
            *count += 1;
        }
        Ok(())
    }
}

impl Guards<'_> {
    /// Fails if the lock is lost. After a signal it never returns, and the run is dropped.
    async fn go_on(&self) -> Result<(), Error> {
        self.lock.renew().await?;
        if self.interruption.status().is_some() {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    async fn with_pods<T>(&self, work: impl Future<Output = T>) -> T {
        self.has_pods.set(true);
        let outcome = work.await;
        self.has_pods.set(false);
        outcome
    }
}
