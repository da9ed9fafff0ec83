//! Carries out the steps, one after another, and decides none of them.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::approver::{self, Installed};
use super::client::{Client, PODS, POLL, selector};
use super::config_maps::{Template, update_record};
use super::console::{self, while_showing};
use super::lock::Lock;
use super::observe::{self, ApiServerPod, Observation, Observer};
use super::state::Serving;
use super::steps::{self, Direction, Next, Step};
use super::task::{Component, Report, Target, Task};
use super::{Rollout, describe, pod};
use crate::node::{self, AddressType};
use crate::{Error, ErrorKind, text};

/// How long the approver has to start, and a mirror pod to catch up.
const CATCHING_UP: Duration = Duration::from_secs(180);

pub(super) struct Driver<'a> {
    pub(super) rollout: &'a Rollout,
    pub(super) client: Client,
    pub(super) observer: Observer,
    pub(super) image: String,
}

impl Driver<'_> {
    /// Returns the cluster as it was last seen.
    pub(super) async fn run(&mut self, lock: &Lock) -> Result<Observation, Error> {
        let goal = self.rollout.goal;
        loop {
            let seen = self.observer.observe(&self.client).await?;
            lock.renew().await?;
            match goal.next(&seen.state) {
                Next::Do(step) => {
                    console::say(&format!("{}.", describe::step(goal.direction, &step)))?;
                    while_showing(self.take(&step, &seen)).await?;
                }
                Next::Done => return Ok(seen),
                Next::Stop(reason) => return Err(Error::new(ErrorKind::Io, reason)),
            }
        }
    }

    /// Takes back the pods' rights, unless a pod is still there to need them.
    pub(super) async fn tidy(&self) -> Result<(), Error> {
        let client = Client { patience: Duration::ZERO, ..self.client.clone() };
        let has_token = |pod: Value| pod["spec"]["automountServiceAccountToken"] == true;
        if !client.list(PODS, Some(&selector("rollout")), has_token).await?.contains(&true) {
            pod::revoke_rights(&client).await?;
        }
        Ok(())
    }

    pub(super) fn task(&self, component: Component, node: &str, seen: &Observation) -> Task {
        let state = seen.state.nodes.iter().find(|state| state.name == node);
        let api_server = seen.api_servers.get(node);
        let (target, folder, was_off) = match (component, api_server) {
            (Component::ApiServer, Some(server)) => {
                let manifests = seen.manifest_folder();
                let manifest = manifests.join("kube-apiserver.yaml");
                (
                    Target::ApiServer { manifest, host: server.host.clone(), port: server.port },
                    manifests.parent().unwrap_or(Path::new("/")).to_owned(),
                    !server.state.verifies,
                )
            }
            _ => (
                kubelet_target(node, seen),
                self.observer.kubelet_folder(node).to_owned(),
                state.is_some_and(|state| state.serving == Serving::SelfSigned),
            ),
        };
        let changes = seen.state.record.of(component);
        let is_first_edit = was_off && !changes.nodes.contains_key(node);
        let previous = state.and_then(|state| changes.previous(node, &state.uid));
        let value = self.value(component, previous, seen);
        Task {
            node: node.to_owned(),
            target,
            value,
            is_first_edit,
            folder,
            timeout: self.rollout.timeout,
        }
    }

    /// What to set: the value that turns it on, or the one from before.
    pub(super) fn value(
        &self,
        component: Component,
        previous: Option<&Value>,
        seen: &Observation,
    ) -> Value {
        match (self.rollout.goal.direction, component) {
            (Direction::Enable, Component::Kubelet) => json!(true),
            (Direction::Enable, Component::ApiServer) => json!(seen.authority_file()),
            (Direction::Disable, _) => previous.cloned().unwrap_or_default(),
        }
    }

    async fn take(&mut self, step: &Step, seen: &Observation) -> Result<(), Error> {
        let client = &self.client;
        match step {
            // What went wrong for an earlier run is tried again.
            Step::Collect(nodes) => self.collect(nodes).await.map(drop),
            Step::InstallApprover => {
                let flags = self.rollout.approver_flags(seen);
                let inventory = self.rollout.approver.inventory.as_deref();
                update_record(client, |record| {
                    record.installed_approver = true;
                    record.image = Some(self.image.clone());
                    record.approver_flags = flags.to_vec();
                })
                .await?;
                approver::install(client, &self.image, flags, inventory).await?;
                self.await_approver().await
            }
            Step::AwaitApprover => self.await_approver().await,
            Step::RemoveApprover => {
                approver::remove(client).await?;
                update_record(client, |record| record.installed_approver = false).await
            }
            Step::AwaitApiServers(nodes) => {
                for node in nodes {
                    await_mirror_pod(client, node, None)
                        .await
                        .map_err(|error| error.about(node))?;
                }
                Ok(())
            }
            Step::Switch(component, nodes) => self.switch(*component, nodes, seen).await,
            Step::EditTemplate(component) => self.edit_template(*component, seen).await,
            Step::Forget => {
                update_record(client, |record| steps::forget(record, seen.state.approver)).await
            }
        }
    }

    async fn switch(
        &mut self,
        component: Component,
        nodes: &[String],
        seen: &Observation,
    ) -> Result<(), Error> {
        let tasks = nodes.iter().map(|node| self.task(component, node, seen)).collect::<Vec<_>>();
        update_record(&self.client, |record| {
            record.image = Some(self.image.clone());
            tasks.iter().for_each(|task| record.begin(task));
        })
        .await?;
        if component == Component::ApiServer {
            pod::grant_rights(&self.client).await?;
        }
        for task in &tasks {
            self.client.create(PODS, &pod::spec(task, &self.image)).await?;
        }
        let failed = self.collect(nodes).await?;
        if failed.is_empty() {
            return Ok(());
        }
        let message = format!("{}; fix that, and run this again", failed.join("; "));
        Err(Error::new(ErrorKind::Io, message))
    }

    /// Waits for the pods on these nodes, records their reports, and only then removes them.
    /// Returns a sentence for each one that has failed.
    async fn collect(&mut self, nodes: &[String]) -> Result<Vec<String>, Error> {
        let client = &self.client;
        let finish = async |node: &String| {
            let Some((task, report)) = pod::await_report(client, node).await? else {
                return Ok(None);
            };
            update_record(client, |record| record.end(&task, &report)).await?;
            console::say(&format!("  {}", describe::report(&task, &report)))?;
            let mut shown = Ok(());
            match (task.component(), &report) {
                // The next run must not find the mirror pod of the edit that was undone. What has
                // to be reported is the failure, even if the pod never catches up.
                (Component::ApiServer, Report::Undone { .. }) => {
                    let _ = await_mirror_pod(client, node, Some(!task.turns_on())).await;
                }
                (Component::ApiServer, _) if !has_failed(&task, &report) => {
                    shown = await_mirror_pod(client, node, Some(task.turns_on())).await;
                }
                _ => {}
            }
            pod::remove(client, node).await?;
            shown?;
            Ok::<_, Error>(Some((task, report)))
        };
        let mut failed = Vec::new();
        for (node, outcome) in nodes.iter().zip(join_all(nodes.iter().map(finish)).await) {
            match outcome.map_err(|error| error.about(node))? {
                Some((task, report)) => {
                    if has_failed(&task, &report) {
                        failed.push(describe::report(&task, &report));
                    }
                    self.observer.learn(&task, &report);
                }
                None => failed.push(format!("{node}: its pod was deleted, and so undoes its edit")),
            }
        }
        Ok(failed)
    }

    /// The record is written first when turning on and last when turning off, so that it never
    /// lacks an edit that is there.
    async fn edit_template(&self, component: Component, seen: &Observation) -> Result<(), Error> {
        let client = &self.client;
        let recorded = seen.state.record.of(component).template.as_ref();
        let value = self.value(component, recorded.map(|template| &template.previous), seen);
        if self.rollout.goal.direction == Direction::Enable {
            let previous = Template::read(client, component).await?.value()?;
            update_record(client, |record| {
                let kept = seen.state.kept(component);
                record.of_mut(component).add_template(previous.clone(), kept);
            })
            .await?;
            return Template::write(client, component, &value).await;
        }
        Template::write(client, component, &value).await?;
        update_record(client, |record| {
            let ours = seen.state.ours(component).into_iter().map(|node| node.name.clone());
            record.of_mut(component).remove_template(ours.collect());
        })
        .await
    }

    async fn await_approver(&self) -> Result<(), Error> {
        let start = Instant::now();
        loop {
            let failed = |message: String| Err(Error::new(ErrorKind::Io, message));
            let Some(approver) = Installed::find(&self.client).await? else {
                return failed("the approver has been deleted; run this again".to_owned());
            };
            if approver.state.is_available {
                return Ok(());
            }
            if let Some(failure) = &approver.failure {
                return failed(format!("the approver does not start: {failure}"));
            }
            if start.elapsed() > CATCHING_UP {
                let Installed { namespace, name, .. } = approver;
                return failed(format!(
                    "the approver has no ready pod; see `kubectl -n {namespace} describe \
                     deployment {name}`"
                ));
            }
            sleep(POLL).await;
        }
    }
}

fn kubelet_target(name: &str, seen: &Observation) -> Target {
    let first_server = seen.api_servers.iter().min_by_key(|(node, _)| *node);
    let order = first_server.map(|(_, server)| server.flags.address_types());
    let order = order.as_deref().unwrap_or(AddressType::DEFAULT_PREFERENCE);
    let (addresses, port) =
        seen.nodes.get(name).map_or((&[][..], None), |node| (&node.addresses, node.port));
    // With no address of those types, the pod finds that the node's name is not covered.
    let endpoint = node::endpoint(name, addresses, port, order);
    let endpoint = endpoint.or_else(|| node::endpoint(name, &[], port, order));
    let (host, port) = endpoint.map(|endpoint| (endpoint.host, endpoint.port)).unwrap_or_default();
    Target::Kubelet { host, port, authority: seen.authority.clone() }
}

fn has_failed(task: &Task, report: &Report) -> bool {
    match report {
        Report::Changed { .. } | Report::Unchanged | Report::OwnCertificate { .. } => false,
        Report::Elsewhere { folder } => *folder == task.folder,
        Report::Refused { .. } | Report::Undone { .. } | Report::Stuck { .. } => true,
    }
}

/// Waits for an API server to show as ready, and with the flag if `verifies` says so. Steps are
/// decided from the mirror pods, which lag behind their servers.
async fn await_mirror_pod(
    client: &Client,
    node: &str,
    verifies: Option<bool>,
) -> Result<(), Error> {
    let is_wanted = |pod: &ApiServerPod| {
        pod.state.is_ready && verifies.is_none_or(|verifies| pod.state.verifies == verifies)
    };
    let start = Instant::now();
    while !observe::api_servers(client).await?.get(node).is_some_and(is_wanted) {
        if start.elapsed() > CATCHING_UP {
            let message = format!(
                "its kube-apiserver pod has not shown as ready and up to date in {}; see its \
                 kubelet, and run this again",
                text::span(CATCHING_UP)
            );
            return Err(Error::new(ErrorKind::Io, message));
        }
        sleep(POLL).await;
    }
    Ok(())
}
