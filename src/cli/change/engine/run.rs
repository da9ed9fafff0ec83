//! A run from its first look at the cluster to its clean-up.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use tokio::time::sleep;

use super::console::{Console, Event};
use super::driver::{Driver, Guards};
use super::image::Image;
use super::journal::Journal;
use super::lock::Lock;
use super::session::{Options, Session, failure};
use super::step::Plan;
use super::{objects, pod, readers, rights};
use crate::cli::client::{Client, POLL};
use crate::cli::signals::Interruption;
use crate::cli::survey::Observer;
use crate::cli::task::{Change, Component, Inspection, Outcome, RECOVERY, SHUTDOWN};
use crate::cli::view::View;
use crate::cluster::Api;
use crate::{Error, text};

/// How long pods get to finish after a signal. Time with no API server does not count, since
/// nothing can be cleaned up then.
const GRACE: Duration = Duration::from_secs(15);
/// For a clean-up that meets a server which has only just come back.
const TIDYING: Duration = Duration::from_secs(5);

/// A cluster that has been read, and is ready for a plan.
pub(crate) struct Engine<'a>(Session<'a>);

impl<'a> Engine<'a> {
    pub(crate) async fn open(
        api: &Api,
        options: &'a Options,
        console: &'a dyn Console,
    ) -> Result<Self, Error> {
        let client = Client { api: api.clone(), patience: Duration::ZERO };
        let observer =
            Observer { client: &client, chosen: &options.chosen, extras: options.extras };
        let view = observer.read().await?;
        let journal = objects::read_journal(&client).await?;
        let image = options.image.clone().completed(view.approver.as_ref(), &journal);
        let (access, wider_access) = (HashMap::new(), HashMap::new());
        Ok(Self(Session { client, options, console, image, view, journal, access, wider_access }))
    }

    pub(crate) fn image(&self) -> &Image {
        &self.0.image
    }

    pub(crate) fn view(&self) -> &View {
        &self.0.view
    }

    /// Has read-only pods see where these nodes stand in a change of CA, so that a plan can be
    /// shown before anything is locked. Returns why each that was not seen was not.
    pub(crate) async fn look(
        &mut self,
        looks: Vec<(String, Vec<Change>)>,
        interruption: &Interruption,
    ) -> Result<Vec<(String, String)>, Error> {
        let Session { client, image, view, .. } = &mut self.0;
        let mut unseen = Vec::new();
        for (task, outcome) in readers::inspect(client, image, view, looks, interruption).await? {
            let Some(node) = view.node_mut(&task.node) else { continue };
            let Outcome::Inspected(found) = outcome else {
                unseen.extend(outcome.failure().map(|why| (task.node, why)));
                continue;
            };
            for (change, inspection) in task.work.changes().iter().zip(found) {
                let component = change.component();
                let obstacle = match inspection {
                    Inspection::Stands(standing, access) => {
                        node.set_standing(component, Some(standing));
                        // Without the kubelet's `configz`, it cannot be told what a restart changes.
                        access.err().filter(|_| component == Component::ApiServer)
                    }
                    Inspection::Obstructed { reason } => Some(reason),
                    _ => None,
                };
                node.obstacles.extend(obstacle.map(|it| (component, text::printable(&it))));
            }
        }
        Ok(unseen)
    }

    /// Returns the cluster as the plan has left it, or `None` after a dry run.
    pub(crate) async fn run(
        self,
        plan: &'a Plan,
        interruption: &Interruption,
    ) -> Result<Option<(View, Journal)>, Error> {
        let options = self.0.options;
        let mut driver = Driver::new(self.0, plan);
        let (steps, stop) = interruption.unless(get_ready(&mut driver)).await?;
        // A run that was killed after its last step has left its lock and its pods' rights.
        if !options.is_dry_run && (steps > 0 || Lock::exists(&driver.session.client).await?) {
            driver.session.client.patience = 2 * SHUTDOWN + options.timeout + RECOVERY;
            carry_out(&mut driver, steps, interruption).await?;
        } else if let Some(reason) = stop {
            return Err(failure(reason));
        }
        let Session { view, journal, .. } = driver.session;
        Ok((!options.is_dry_run).then_some((view, journal)))
    }
}

/// Shows the plan and asks. Returns its number of steps, and why it would stop short.
async fn get_ready(driver: &mut Driver<'_>) -> Result<(usize, Option<String>), Error> {
    let forecast = driver.forecast().await?;
    driver.propose(&forecast, false).await?;
    let needs_consent = !driver.session.options.is_dry_run && !forecast.steps.is_empty();
    if needs_consent && !driver.get_consent(&forecast).await? {
        return Err(failure("nothing was changed; answer y, or pass --yes"));
    }
    Ok((forecast.steps.len(), forecast.stop))
}

async fn carry_out(
    driver: &mut Driver<'_>,
    steps: usize,
    interruption: &Interruption,
) -> Result<(), Error> {
    let (client, console) = (driver.session.client.clone(), driver.session.console);
    let lock = interruption.unless(Lock::acquire(&client)).await?;
    let guards = Guards { lock: &lock, interruption, has_pods: &Cell::new(false) };
    let outcome = tokio::select! {
        outcome = Box::pin(driver.drive(steps, &guards)) => outcome,
        lost = lock.keep() => Err(lost),
        () = let_pods_finish(&guards, console) => Err(failure(
            "interrupted; any pod that is still at work finishes or undoes its edit. Run the same \
             command again to go on",
        )),
    };
    // With no terminal left to write to, there is still cleaning up to do.
    let _ = console.tell(Event::Paused);
    // The rights of a run that has taken over are not ours to revoke.
    if matches!(lock.is_held().await, Ok(false)) {
        return outcome;
    }
    match tidy(&client.with_patience(TIDYING)).await {
        Ok(()) => lock.release().await,
        // The lock is left with the rights, so that the next run takes them back.
        Err(error) => {
            let error = error.about("the pods may have kept their rights, so run this again");
            return outcome.inspect_err(|_| tracing::warn!("{error}")).and(Err(error));
        }
    }
    outcome
}

/// Returns when a signal has come, and the pods have ended or have had their time.
async fn let_pods_finish(guards: &Guards<'_>, console: &dyn Console) {
    guards.interruption.wait().await;
    if guards.has_pods.get() {
        let _ = console.tell(Event::Stopping);
    }
    let mut left = GRACE;
    while guards.has_pods.get() && !left.is_zero() {
        sleep(POLL).await;
        if guards.lock.is_held().await.is_ok() {
            left = left.saturating_sub(POLL);
        }
    }
}

async fn tidy(client: &Client) -> Result<(), Error> {
    let has_token = |pod| pod::api_server_of(&pod::assignment_of(&pod)?.task).map(drop);
    let with_token = pod::list_ours(client, has_token).await?;
    rights::revoke(client, !with_token.is_empty()).await
}
