//! Turns verification on or off in a kubeadm cluster, through its API alone.
//!
//! `observe` reads the cluster into a `state`, `steps` decides from that, and `driver` carries each
//! step out. A step on a node is a `task`, which a `pod` takes to the `agent` there.

pub(super) mod agent;
mod approver;
mod client;
mod command_line;
mod config_maps;
mod console;
mod describe;
mod driver;
mod image;
mod lock;
mod observe;
mod pod;
mod preflight;
mod record;
mod state;
mod steps;
mod task;

use std::process::ExitCode;
use std::time::Duration;

pub(super) use approver::Settings as ApproverSettings;
pub(super) use image::own as own_image;
pub(super) use steps::{Direction, Goal};

use super::policy::Policy;
use super::survey::Survey;
use super::{edit, output};
use crate::cluster::Api;
use crate::{Error, ErrorKind};
use client::Client;
use driver::Driver;
use lock::Lock;
use observe::{Observation, Observer};

/// How long a dial may take in the closing check.
const DIAL: Duration = Duration::from_secs(10);

pub(super) struct Rollout {
    pub(super) api: Api,
    pub(super) goal: Goal,
    /// With none, [`image::default`].
    pub(super) image: Option<String>,
    pub(super) selector: Option<String>,
    /// How long a kubelet or an API server has to come back before its edit is undone.
    pub(super) timeout: Duration,
    /// From the policy flags that the user gave.
    pub(super) approver: ApproverSettings,
    pub(super) is_dry_run: bool,
    pub(super) is_confirmed: bool,
}

impl Rollout {
    pub(super) async fn run(&self) -> Result<ExitCode, Error> {
        let client = Client { api: self.api.clone(), patience: Duration::ZERO };
        let direction = self.goal.direction;
        if direction == Direction::Enable {
            preflight::refuse_other_platforms(&client).await?;
        }
        let mut observer = Observer::new(self.selector.clone());
        let mut seen = observer.observe(&client).await?;
        let plan = self.goal.plan(&seen.state);
        let image = self.image(&seen).unwrap_or_default();
        let mut driver = Driver { rollout: self, client, observer, image };
        preflight::check(&driver, &plan, &seen).await?;

        for line in describe::plan(direction, &plan, &seen.state, &driver.image) {
            console::say(&line)?;
        }
        let has_steps = !plan.steps.is_empty();
        if let Some(reason) = plan.stop.filter(|_| self.is_dry_run || !has_steps) {
            return Err(Error::new(ErrorKind::Io, reason));
        }
        if !has_steps {
            console::say("There is nothing to change.")?;
        }
        if self.is_dry_run {
            return Ok(ExitCode::SUCCESS);
        }
        if has_steps && !self.is_confirmed {
            console::confirm().await?;
        }
        if has_steps {
            // The cluster may have changed while the question stood.
            driver.observer = Observer::new(self.selector.clone());
            driver.client.patience = 2 * agent::SHUTDOWN + self.timeout + agent::RECOVERY;
            seen = carry_out(&mut driver).await?;
        } else if Lock::exists(&driver.client).await? {
            // A run that was killed after its last step has left its lock and its pods' rights.
            let lock = Lock::acquire(&driver.client).await?;
            driver.tidy().await?;
            lock.release().await;
        }

        let is_complete = direction == Direction::Disable || self.show_findings(&seen).await?;
        if let Some(ending) = describe::ending(direction, &seen.state) {
            output::print(&format!("\n{ending}\n"))?;
        }
        Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn image(&self, seen: &Observation) -> Option<String> {
        // Only those who can write in kube-system may choose what runs there as root.
        let approver = seen.approver.as_ref().filter(|it| it.namespace == client::NAMESPACE);
        let approvers = approver.map(|approver| approver.image.as_str());
        let earlier = seen.state.record.image.as_deref().or(approvers);
        let own = image::own();
        self.image.as_deref().or(image::default(earlier, own.as_deref())).map(str::to_owned)
    }

    /// The flags to install the approver with.
    fn approver_flags<'a>(&'a self, seen: &'a Observation) -> &'a [String] {
        let recorded = &seen.state.record.approver_flags;
        if self.approver.flags.is_empty() { recorded } else { &self.approver.flags }
    }

    /// Prints what `check` finds. Returns false if the API servers verify and a node fails.
    async fn show_findings(&self, seen: &Observation) -> Result<bool, Error> {
        let survey = Survey {
            api: self.api.clone(),
            nodes: Vec::new(),
            selector: None,
            address_types: Vec::new(),
            authority: None,
            via_api_server: true,
            timeout: DIAL,
            policy: Policy::default(),
        };
        let report = survey.run(|_, _| {}).await?;
        // Until an API server verifies, its dial says nothing about a certificate.
        let is_judged = seen.api_servers.values().all(|server| server.state.verifies);
        let mut text = String::new();
        if is_judged {
            text += &format!("\n{}.\n{}", report.can_verify().1, report.cures_text());
        }
        output::print(&format!("{text}\n{}", report.verification().to_text()))?;
        Ok(!is_judged || report.all_ready())
    }
}

async fn carry_out(driver: &mut Driver<'_>) -> Result<Observation, Error> {
    let lock = Lock::acquire(&driver.client).await?;
    let outcome = tokio::select! {
        outcome = driver.run(&lock) => outcome,
        lost = lock.keep() => return Err(lost),
    };
    let tidied = driver.tidy().await;
    // The lock is left if the rights are, so that the next run takes them back.
    if tidied.is_ok() {
        lock.release().await;
    }
    let seen = outcome?;
    tidied.map(|()| seen)
}
