//! The lines that the user agrees to.

use std::collections::{BTreeMap, HashSet};

use super::diff;
use crate::cli::change::engine::{Action, Forecast, Note, Proposal, Step};
use crate::cli::task::{CaWork, Change, Component};
use crate::cli::view::{NodeView, View};
use crate::text;

/// What one plan has to say beyond its steps.
pub(crate) struct Wording {
    /// Why a selected kubelet that is up is not restarted, if that is worth a line.
    pub(crate) left_alone: fn(&NodeView) -> Option<&'static str>,
    /// The same for a part of one that is restarted.
    pub(crate) partly_left_alone: fn(&NodeView) -> Option<&'static str>,
    /// What it costs to change any kubelet in this way, besides the restart.
    pub(crate) kubelet_cost: Option<&'static str>,
}

impl Default for Wording {
    fn default() -> Self {
        Self { left_alone: |_| None, partly_left_alone: |_| None, kubelet_cost: None }
    }
}

/// The most entries of one kind that get a line each.
const MOST_LINES: usize = 20;

pub(super) fn lines(proposal: &Proposal<'_>, wording: &Wording) -> Vec<String> {
    let Proposal { forecast, view, .. } = proposal;
    let restarted = forecast.restarts(Component::Kubelet).map(String::as_str).collect();
    let mut lines = Vec::new();
    let mut section = |title: &str, items: Vec<String>, end: &str| {
        if !items.is_empty() {
            lines.push(format!("{title}:"));
            lines.extend(items.into_iter().map(|item| format!("  {item}{end}")));
            lines.push(String::new());
        }
    };
    let title =
        if proposal.is_revised { "The cluster has changed, so the plan is now" } else { "Plan" };
    section(title, steps(&forecast.steps), ".");
    for difference in &proposal.differences {
        section(&difference.subject, diff::lines(difference), "");
    }
    section("Left alone", left_alone(view, &restarted, wording), ".");
    section("Scrapers that you have to switch yourself", other_scrapers(view, forecast), ".");
    section(
        "Pods that a restarted kubelet would kill, with their emptyDir data",
        lost_pods(view),
        ".",
    );
    section("Budgets that one node exceeds by itself", exceeded_budgets(view, &restarted), ".");
    section("What it costs", costs(proposal, wording), ".");
    let stop = forecast.stop.iter().filter(|_| !forecast.steps.is_empty());
    section("It will stop short", stop.cloned().collect(), ".");
    if forecast.steps.is_empty() && forecast.stop.is_none() {
        lines.push("There is nothing to change.".to_owned());
    }
    lines
}

/// A run of batches is one line, so that a large cluster's plan can be read.
fn steps(steps: &[Step]) -> Vec<String> {
    let line = |run: &[&Step]| {
        let [first, _, ..] = run else { return run[0].to_string() };
        let largest = run.iter().map(|step| step.nodes().len()).max().unwrap_or_default();
        let pace = if largest == 1 { "one".to_owned() } else { format!("up to {largest}") };
        let nodes = text::list(run.iter().flat_map(|it| it.nodes()));
        format!("{} on {nodes}, in that order and {pace} at a time", first.title)
    };
    // What only writes the record of a change of CA costs nothing, and would bury the rest.
    let is_shown = |it: &&Step| !matches!(it.after, Some(Note::CaChange(_)));
    let shown = steps.iter().filter(is_shown).collect::<Vec<_>>();
    let shown = if shown.is_empty() { steps.iter().collect() } else { shown };
    let lines = shown.chunk_by(|a, b| a.title == b.title).map(line).zip(1..);
    lines.map(|(line, number)| format!("{number}. {line}")).collect()
}

fn left_alone(view: &View, restarted: &HashSet<&str>, wording: &Wording) -> Vec<String> {
    let mut groups = BTreeMap::<&str, Vec<&str>>::new();
    for node in view.nodes.iter().filter(|it| it.is_selected) {
        let why = match node.obstacle(Component::Kubelet) {
            _ if restarted.contains(node.name()) => (wording.partly_left_alone)(node),
            _ if node.is_down => Some("down"),
            _ if !node.rejected_pods().is_empty() => Some("a restart would kill a running pod"),
            obstacle => obstacle.or_else(|| (wording.left_alone)(node)),
        };
        if let Some(why) = why {
            groups.entry(why).or_default().push(node.name());
        }
    }
    bounded(groups.into_iter().map(|(why, nodes)| format!("{}: {why}", text::list(nodes))))
}

fn other_scrapers(view: &View, forecast: &Forecast) -> Vec<String> {
    let is_planned = |edit| {
        view.tried_scrapers.iter().any(|(tried, _)| *tried == edit)
            || forecast
                .steps
                .iter()
                .any(|it| matches!(&it.action, Action::SwitchScraper(it) if *it == edit))
    };
    let skipping = view.scrapers.iter().filter(|it| it.skipping().next().is_some());
    bounded(skipping.filter(|it| !it.edit().is_some_and(is_planned)).map(|scraper| {
        let why = match (&scraper.owner, scraper.edit()) {
            (Some(owner), _) => format!("{owner} would put an edit back"),
            (None, None) => "it could not be edited and then seen to work".to_owned(),
            (None, Some(_)) => "this plan does not come to it".to_owned(),
        };
        format!("{}: {why}", scraper.object)
    }))
}

fn lost_pods(view: &View) -> Vec<String> {
    bounded(view.nodes.iter().flat_map(|node| {
        node.rejected_pods().iter().map(|(pod, why)| format!("{pod} on {}: {why}", node.name()))
    }))
}

fn exceeded_budgets(view: &View, restarted: &HashSet<&str>) -> Vec<String> {
    let mut exceeded = BTreeMap::<(&str, u32), Vec<&str>>::new();
    for node in view.nodes.iter().filter(|node| restarted.contains(node.name())) {
        for (name, pods) in node.budgeted_pods() {
            let allowed = view.budgets.get(name).map(|budget| budget.disruptions_allowed);
            if let Some(allowed) = allowed.filter(|allowed| pods > allowed) {
                exceeded.entry((name, allowed)).or_default().push(node.name());
            }
        }
    }
    bounded(exceeded.into_iter().map(|((name, allowed), nodes)| {
        let nodes = text::list(nodes);
        format!("PodDisruptionBudget {name} allows {allowed} unready, and has more pods on {nodes}")
    }))
}

fn costs(Proposal { forecast, image, .. }: &Proposal<'_>, wording: &Wording) -> Vec<String> {
    let restarts_kubelets = forecast.restarts(Component::Kubelet).next().is_some();
    let pull = format!("The nodes pull and run {image}");
    let costs = [
        Some(pull.as_str()).filter(|_| forecast.needs_image()),
        Some("A short-lived pod makes each change, with what amounts to root on its node")
            .filter(|_| forecast.changes().next().is_some()),
        Some(
            "Each kubelet is restarted, which cuts its exec sessions and can briefly mark its pods \
             unready",
        )
        .filter(|_| restarts_kubelets),
        outage(forecast),
        Some(
            "metrics-server gets new pods, and a Prometheus is asked to load its file again. One that \
             is put back loses a scrape or two",
        )
        .filter(|_| forecast.steps.iter().any(|it| matches!(it.action, Action::SwitchScraper(_)))),
        wording.kubelet_cost.filter(|_| restarts_kubelets),
    ];
    costs.into_iter().flatten().map(String::from).collect()
}

fn outage(forecast: &Forecast) -> Option<&'static str> {
    let any = |is_so: fn(&Change) -> bool| forecast.changes().any(|(_, change)| is_so(change));
    let restarts_others = |it: &Change| {
        let work = it.ca_task().map(|it| &it.work);
        it.component() == Component::ApiServer
            && work.is_none_or(|it| matches!(it, CaWork::Trust { .. } | CaWork::Issue(_)))
    };
    if any(Change::stops_the_api) {
        Some("The only API server is restarted, so the cluster has none for up to half a minute")
    } else if any(|it| it.restarts(Component::ApiServer)) {
        Some("Each API server is down for about a minute, in turn")
    } else {
        any(restarts_others).then_some(
            "The controller manager and the scheduler are restarted on one node at a time, and may \
             have no leader for some 20s. The API server and etcd are not restarted",
        )
    }
}

pub(crate) fn bounded(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut shown = lines.by_ref().take(MOST_LINES).collect::<Vec<_>>();
    let more = lines.count();
    shown.extend((more > 0).then(|| format!("And {more} more")));
    shown
}
