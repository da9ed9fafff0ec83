//! Waits for the cluster to show something.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::session::{Session, failure};
use super::step::Condition;
use crate::cli::client::POLL;
use crate::cli::view::{Addon, ApiServer, Installed};
use crate::{Error, text};

/// How long an addon has to start, and a mirror pod to catch up.
const CATCHING_UP: Duration = Duration::from_secs(180);
/// A tenant decides when its pods are ready, so it may hold a run up no longer than this.
const READINESS: Duration = Duration::from_secs(30);

impl Session<'_> {
    pub(super) async fn await_condition(&mut self, condition: &Condition) -> Result<(), Error> {
        match condition {
            Condition::Ready(addon) => self.await_addon(*addon).await,
            // A Deployment is gone as soon as it is deleted.
            Condition::Gone(_) => Ok(()),
            Condition::ApiServerReady(node) => self.await_mirror_pod(node, |it| it.is_ready).await,
            Condition::Published(authorities, cas) => self.await_published(authorities, *cas).await,
        }
    }

    /// Steps are decided from the mirror pods, which lag behind their servers.
    pub(super) async fn await_mirror_pod(
        &mut self,
        node: &str,
        is_wanted: impl Fn(&ApiServer) -> bool,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + CATCHING_UP;
        let (observer, view) = self.observer();
        while Instant::now() < deadline {
            observer.refresh_control_plane(view).await?;
            if view.node(node).and_then(|it| it.api_server.as_deref()).is_some_and(&is_wanted) {
                return Ok(());
            }
            sleep(POLL).await;
        }
        Err(failure(format!(
            "{node}: its kube-apiserver pod has not shown as ready and up to date in {}; see its \
             kubelet, and run this again",
            text::span(CATCHING_UP)
        )))
    }

    /// How many healthy pods each budget has, of those that guard a pod on these nodes.
    pub(super) fn healthy_pods(&self, nodes: &[&String]) -> BTreeMap<Arc<str>, u32> {
        let nodes = nodes.iter().filter_map(|name| self.view.node(name));
        let names = nodes.flat_map(|node| node.budgeted_pods()).map(|(name, _)| name);
        let count =
            |name: &Arc<str>| Some((name.clone(), self.view.budgets.get(name)?.current_healthy));
        names.filter_map(count).collect()
    }

    /// Gives the pods of restarted kubelets time to show as ready again.
    pub(super) async fn await_budgets(
        &mut self,
        before: &BTreeMap<Arc<str>, u32>,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + READINESS;
        let (observer, view) = self.observer();
        loop {
            observer.refresh_budgets(view).await?;
            let has_recovered = |(name, healthy): (&Arc<str>, &u32)| {
                view.budgets.get(name).is_none_or(|budget| budget.current_healthy >= *healthy)
            };
            if before.iter().all(has_recovered) || Instant::now() >= deadline {
                return Ok(());
            }
            sleep(4 * POLL).await;
        }
    }

    async fn await_addon(&mut self, addon: Addon) -> Result<(), Error> {
        let deadline = Instant::now() + CATCHING_UP;
        let (observer, view) = self.observer();
        loop {
            observer.refresh_addons(view).await?;
            let message = match &*view.addon_mut(addon) {
                Some(installed) if installed.is_ready() => return Ok(()),
                None => format!(
                    "the {addon} has been deleted, or another Deployment in kube-system has its \
                     name; see to that, and run this again"
                ),
                Some(Installed { failure: Some(cause), .. }) => {
                    format!("the {addon} does not start: {cause}")
                }
                Some(Installed { namespace, name, .. }) if Instant::now() > deadline => format!(
                    "the {addon} has no ready pod; see `kubectl -n {namespace} describe \
                     deployment {name}`"
                ),
                Some(_) => {
                    sleep(POLL).await;
                    continue;
                }
            };
            return Err(failure(message));
        }
    }
}
