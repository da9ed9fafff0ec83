//! The state, and the order in which its steps are taken.

use std::collections::VecDeque;
use std::time::Duration;

use super::current_pair::Current;
use super::folder_view::FolderView;
use super::node::Node;
use super::pace::{Bucket, remaining_wait};
use super::work::Work;
use super::{
    Action, Authorities, Cluster, Event, Inspection, Kubeconfig, NodeReport, Pacing, Settings,
};
use crate::backoff::Retry;
use crate::certificate::{Pair, Refusal, SavedState};
use crate::clock::Now;
use crate::condition::Condition;
use crate::text;

/// Decides the life of one node's certificate.
///
/// After each [`handle`](Self::handle), call [`poll`](Self::poll) until it gives `None`, and then
/// sleep until the next event or the [`deadline`](Self::deadline). The monotonic time must not go
/// back. Nothing announces a step of the wall clock or a changed file, so the caller also sends
/// [`Event::WakeUp`] at regular times.
#[derive(Debug)]
pub(crate) struct Rotation {
    pub(super) settings: Settings,
    /// `None` until it is certain. Until then no pair is turned away for its subject.
    pub(super) node_name: Option<String>,
    pub(super) node: Node,
    /// The cluster that the kubeconfig last named.
    pub(super) cluster: Option<Cluster>,
    pub(super) is_kubeconfig_missing: bool,
    pub(super) signer_ca: Option<Authorities>,
    is_signer_ca_unreadable: bool,
    last_inspection: LastInspection,

    pub(super) current: Option<Current>,
    pub(super) work: Work,
    pub(super) folder: FolderView,
    pub(super) saved_state: SavedState,

    /// An operator has asked for a new certificate, and none has been stored since.
    pub(super) is_forced: bool,
    pub(super) refusal: Option<Refusal>,
    pub(super) refused_until: Duration,
    pub(super) bucket: Bucket,
    pub(super) signer_trouble: Option<Condition>,
    pub(super) signer_retry: Retry,

    pub(super) rng: fastrand::Rng,
    /// Actions that need no answer.
    pub(super) outbox: VecDeque<Action>,
}

/// How recent the last inspection is. Nothing is requested or written on an old one, because
/// another program may have met the need since, or the node may have been reset.
#[derive(Clone, Copy, Debug, PartialEq)]
enum LastInspection {
    /// It was made since the process last slept.
    Fresh,
    /// It is good enough to rest on, and not to act on.
    Old,
    /// Another is due, whether or not there is anything to do.
    Due,
}

impl Rotation {
    /// Starts from what an earlier process left. `stored` is the best whole pair in the folder,
    /// which after a crash need not be the linked one.
    pub(crate) fn new(
        settings: Settings,
        node_name: Option<String>,
        stored: Option<Pair>,
        mut inspection: Inspection,
        now: Now,
        rng: fastrand::Rng,
    ) -> Self {
        let contents = inspection.folder.take().and_then(Result::ok).unwrap_or_default();
        let mut rotation = Self {
            settings,
            node_name,
            node: Node::new(NodeReport::default(), settings),
            cluster: None,
            is_kubeconfig_missing: false,
            signer_ca: None,
            is_signer_ca_unreadable: false,
            last_inspection: LastInspection::Due,
            current: None,
            work: Work::Idle,
            folder: FolderView::new(&contents, settings.writes_kubeconfig),
            saved_state: contents.records.state.clone(),
            is_forced: settings.is_guest,
            refusal: None,
            refused_until: Duration::ZERO,
            bucket: Bucket::new(settings.pacing),
            signer_trouble: None,
            signer_retry: Retry::default(),
            rng,
            outbox: VecDeque::new(),
        };
        rotation.inspected(now, inspection);
        rotation.last_inspection = LastInspection::Due;
        if let Some(pair) = stored {
            let may_be_kubelets = settings.is_beside_kubelet && contents.is_kubelets_link;
            rotation.load(now, pair, may_be_kubelets);
        }
        if let Some(request) = contents.records.request {
            rotation.restore_request(request);
        }
        // A refusal is a cluster's, and is no reason to spare a local CA.
        let is_spared = settings.pacing == Pacing::Shared && !rotation.is_forced;
        if let Some(refusal) = contents.records.refusal.filter(|_| is_spared) {
            rotation.refused_until = now.mono + remaining_wait(&refusal, now);
            rotation.refusal = Some(refusal);
        }
        rotation
    }

    pub(crate) fn handle(&mut self, now: Now, event: Event) {
        match event {
            Event::Node(report) => self.node_changed(now, report),
            Event::RenewNow => self.renew_now(),
            Event::WakeUp => self.inspect_next(),
            Event::Inspected(inspection) => self.inspected(now, *inspection),
            Event::PlaceholderMade(made) => self.placeholder_made(now, made),
            Event::RequestMade(made) => self.request_made(now, made),
            Event::Written(outcome) => self.written(now, outcome),
            Event::Progress(stage) => self.progressed(now, stage),
            Event::Replied(reply) => self.replied(now, reply),
        }
    }

    pub(crate) fn poll(&mut self, now: Now) -> Option<Action> {
        if self.outbox.is_empty() && self.last_inspection != LastInspection::Due {
            self.review_work(now);
            self.review_folder_trouble(now);
        }
        if let Some(action) = self.outbox.pop_front() {
            return Some(action);
        }
        let step = self.next_step(now);
        if self.last_inspection == LastInspection::Due
            || (step.is_some() && self.last_inspection == LastInspection::Old)
        {
            return Some(Action::Inspect);
        }
        match &step {
            Some(Action::Write(write)) => self.begin_write(write),
            Some(Action::Submit(_)) => self.begin_submit(),
            Some(Action::Resume(_)) => self.begin_resume(),
            Some(Action::MakeRequest { .. }) => self.explain_request(),
            Some(_) => {}
            None => self.last_inspection = LastInspection::Old,
        }
        step
    }

    /// The next monotonic time at which a poll, or the condition, can differ with no event.
    pub(crate) fn deadline(&self, now: Now) -> Option<Duration> {
        let waits = [self.refused_until, self.bucket.next(), self.signer_retry.next()];
        let answer_starts = self.work.answer().map(|it| now.mono_at(it.certificate.not_before()));
        waits
            .into_iter()
            .chain(answer_starts)
            .chain(self.folder.deadlines())
            .chain(self.current.iter().flat_map(|current| current.deadlines(now)))
            .filter(|time| *time > now.mono)
            .min()
    }

    /// Has the next poll start with an inspection.
    pub(super) fn inspect_next(&mut self) {
        self.last_inspection = LastInspection::Due;
    }

    pub(super) fn warn(&mut self, warning: impl Into<String>) {
        self.outbox.push_back(Action::Warn(warning.into()));
    }

    /// Whether the Node that we know is the one in the cluster that a request would go to.
    pub(crate) fn is_in_step_with_cluster(&self) -> bool {
        let read_in = &self.node.report.cluster;
        let is_same = self.cluster.as_ref().is_none_or(|it| it.id.is_same_cluster(read_in));
        let knows_node = self.node.is_read() && is_same;
        (knows_node || !self.settings.profile.needs_node) && !self.is_kubeconfig_missing
    }

    fn next_step(&self, now: Now) -> Option<Action> {
        if let Some(time) = self.folder.restore_at() {
            return (now.mono >= time).then_some(Action::Inspect);
        }
        self.next_placeholder(now)
            .or_else(|| self.next_write(now).map(Action::Write))
            .or_else(|| self.next_request_step(now))
            .or_else(|| self.next_side_file_write(now).map(Action::Write))
    }

    fn renew_now(&mut self) {
        self.is_forced = true;
        self.refused_until = Duration::ZERO;
    }

    fn node_changed(&mut self, now: Now, report: NodeReport) {
        let before = std::mem::replace(&mut self.node, Node::new(report, self.settings));
        let skipped = self.node.template.skipped();
        if !skipped.is_empty() && skipped != before.template.skipped() {
            let skipped =
                skipped.iter().map(|it| format!("{} {}", it.kind, text::quoted(&it.address)));
            let skipped = text::list(skipped);
            self.warn(format!("skipping addresses that no certificate can name: {skipped}"));
        }
        if self.node.report.name.is_some() {
            self.node_name.clone_from(&self.node.report.name);
        }
        // A value that was left on the Node long ago is no order to take over a kubelet's pair.
        if !before.is_read() && self.is_adopted() && self.saved_state.renew_annotation.is_none() {
            self.saved_state.renew_annotation = self.node.renew_annotation().cloned();
        }
        // A value that was there at the start must not lift the wait at every restart.
        let is_new_value = self.node.renew_annotation() != before.renew_annotation();
        if before.is_read() && is_new_value && self.is_annotated_for_renewal() {
            self.refused_until = Duration::ZERO;
        }
        self.reassess(now);
        // The first sign of a new cluster is that its Node can be read.
        self.inspect_next();
    }

    fn inspected(&mut self, now: Now, inspection: Inspection) {
        self.last_inspection = LastInspection::Fresh;
        match inspection.signer_ca {
            Some(Ok(bundle)) => {
                self.signer_ca = Some(bundle);
                self.is_signer_ca_unreadable = false;
            }
            Some(Err(error)) if !self.is_signer_ca_unreadable => {
                self.is_signer_ca_unreadable = true;
                self.warn(format!("keeping the signer's CA bundle as it was: {error}"));
            }
            Some(Err(_)) | None => {}
        }
        let is_in_same_cluster = match inspection.kubeconfig {
            None => true,
            Some(Kubeconfig::Names(cluster)) => self.cluster_named(now, cluster),
            Some(Kubeconfig::Unreadable) => false,
            Some(Kubeconfig::Missing) => {
                self.is_kubeconfig_missing = true;
                false
            }
        };
        self.reassess(now);
        if let Some(contents) = inspection.folder {
            self.folder_inspected(now, contents, is_in_same_cluster);
        }
    }

    /// Returns whether it is the same cluster as before.
    fn cluster_named(&mut self, now: Now, cluster: Cluster) -> bool {
        self.is_kubeconfig_missing = false;
        // Following the bundle through a change of CA keeps the signer known at its end.
        if let Some(signer) = &mut self.saved_state.separate_signer
            && signer.cluster.is_same_cluster(&cluster.id)
        {
            signer.cluster.clone_from(&cluster.id);
        }
        let is_same = self.cluster.as_ref().is_none_or(|old| old.id.is_same_cluster(&cluster.id));
        self.cluster = Some(cluster);
        if !is_same {
            self.outbox
                .push_back(Action::Inform("the kubeconfig names another cluster's CA".into()));
            self.leave_cluster(now);
        }
        is_same
    }

    /// Forgets whatever the former cluster was asked, and whatever it answered.
    pub(super) fn leave_cluster(&mut self, now: Now) {
        self.end_work(now);
        self.refusal = None;
        self.refused_until = Duration::ZERO;
    }
}
