//! A node around the rotation: a folder, a kubeconfig, two clocks and a cluster.

use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::auditor::Auditor;
use super::cluster::{Behaviour, Cluster, Filed, SAMPLE, State, pair, shift};
use super::{DAY, YEAR, faults};
use crate::certificate::{FolderContents, KeyedRequest, Pair, Profile, Records, Unsigned};
use crate::clock::{Now, WAKE_UP};
use crate::condition::Condition;
use crate::rotation::{
    self, Action, Event, Inspection, Kubeconfig, NodeReport, NodeState, Pacing, Reply, Rotation,
    Settings, Stage, Write,
};
use crate::{Certificate, Error, FeatureGates, Name, Reason, SignerError, Template};

pub(crate) struct World {
    pub(crate) rng: Rng,
    pub(crate) rotation: Rotation,
    pub(super) auditor: Auditor,
    pub(crate) settings: Settings,
    /// True time since the start, which the cluster goes by.
    pub(crate) real: Duration,
    pub(super) mono: Duration,
    pub(super) clock_error: i64,
    /// The next regular inspection. Only those that can find something are played out.
    wake_up_at: Option<Duration>,

    pub(crate) node_name: String,
    pub(crate) node: NodeState,
    pub(crate) folder: Folder,
    pub(crate) is_disk_full: bool,
    pub(crate) is_kept_file_blocked: bool,
    pub(crate) has_kubeconfig: bool,
    /// The kubeconfig names the current link, as a client certificate's manager has it do.
    pub(crate) is_link_named: bool,
    /// The process is killed before it carries out this many more actions.
    pub(super) crash_after: Option<u32>,

    /// The cluster that the kubeconfig names.
    pub(crate) cluster: Cluster,
    /// The cluster that calls go to, which follows the kubeconfig at each inspection.
    dialled: Cluster,
    pub(crate) behaviour: Behaviour,
    /// The latest request. Those before it no longer matter to anybody.
    pub(crate) filed: Option<Filed>,
    /// The true time of each filing.
    pub(crate) filings: Vec<Duration>,
    pub(crate) outage: Option<SignerError>,
    /// During an outage, a request is filed and the reply is lost.
    pub(super) loses_replies: bool,
    pub(super) call: Option<Call>,
    /// The failures that were counted, and the warnings that were logged.
    pub(crate) failures: Vec<Reason>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Folder {
    pub(crate) linked: Option<Pair>,
    pub(crate) is_kubelets_link: bool,
    pub(crate) records: Records,
}

pub(super) struct Call {
    pub(super) request: KeyedRequest,
    reported: Option<Stage>,
}

impl World {
    /// A node with one IP and an empty folder, in a healthy cluster that signs for a day.
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let settings = Settings {
            profile: Profile::SERVING,
            pacing: Pacing::Shared,
            gates: FeatureGates::default(),
            wants_placeholder: false,
            is_beside_kubelet: false,
            is_guest: false,
            writes_kubeconfig: false,
        };
        let cluster = Cluster::new(&mut rng, DAY, false);
        let nothing = Inspection { folder: None, signer_ca: None, kubeconfig: None };
        let start = Now { wall: SystemTime::UNIX_EPOCH, mono: Duration::ZERO };
        let mut world = Self {
            rotation: Rotation::new(settings, None, None, nothing, start, rng.fork()),
            auditor: Auditor::default(),
            settings,
            real: Duration::ZERO,
            mono: Duration::ZERO,
            clock_error: 0,
            wake_up_at: None,
            node_name: "node-a".into(),
            node: faults::node(&[1]),
            folder: Folder::default(),
            is_disk_full: false,
            is_kept_file_blocked: false,
            has_kubeconfig: true,
            is_link_named: false,
            crash_after: None,
            dialled: cluster.clone(),
            cluster,
            behaviour: Behaviour::Prompt,
            filed: None,
            filings: Vec::new(),
            outage: None,
            loses_replies: false,
            call: None,
            failures: Vec::new(),
            warnings: Vec::new(),
            rng,
        };
        world.restart();
        world
    }

    /// The same node, with the manager of its client certificate.
    pub(crate) fn client(seed: u64) -> Self {
        let mut world = Self::new(seed);
        world.settings.profile = Profile::CLIENT;
        world.settings.writes_kubeconfig = true;
        world.restart();
        world
    }

    /// A node with random settings, which has no IP yet.
    pub(super) fn random(seed: u64, profile: &Profile) -> Self {
        let mut world = if profile.needs_node { Self::new(seed) } else { Self::client(seed) };
        let rng = &mut world.rng;
        let lifetime =
            rng.choice([Duration::from_mins(10), DAY, 30 * DAY, YEAR, YEAR, YEAR]).unwrap();
        let has_separate_signer = rng.u8(0..4) == 0;
        world.cluster = Cluster::new(rng, lifetime, has_separate_signer);
        world.settings.gates.allow_dns_only_node_csr = rng.u8(0..4) == 0;
        world.settings.wants_placeholder = rng.bool() && profile.needs_node;
        world.node = faults::node(&[]);
        world.restart();
        world
    }

    pub(crate) fn now(&self) -> Now {
        Now { wall: shift(self.true_time(), self.clock_error), mono: self.mono }
    }

    pub(super) fn true_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + 50 * YEAR + self.real
    }

    /// The names that a certificate should have now.
    pub(super) fn wanted(&self) -> Template {
        Template::new(if self.settings.profile.needs_node { self.node.addresses() } else { &[] })
    }

    pub(crate) fn linked(&self) -> Option<&Certificate> {
        self.folder.linked.as_ref().map(|pair| &pair.certificate)
    }

    /// A pair from the cluster's signer that is valid between these seconds from now.
    pub(crate) fn issue(&mut self, node_name: &str, names: &[Name], from: i64, to: i64) -> Pair {
        pair(Unsigned {
            serial: self.rng.u64(..),
            node_name,
            issuer: &self.cluster.signer,
            names,
            public_key: &[],
            not_before: shift(self.true_time(), from),
            not_after: shift(self.true_time(), to),
        })
    }

    /// Tells the auditor that an operator has asked for a renewal.
    pub(crate) fn allow_renewal(&mut self) {
        self.auditor.renewal_asked_for();
    }

    pub(crate) fn renew_now(&mut self) {
        self.allow_renewal();
        self.tell(Event::RenewNow);
    }

    pub(crate) fn set_node(&mut self, node: NodeState) {
        self.node = node;
        self.report_node();
    }

    /// What the watch of the Node sends, once it has noticed the last change.
    pub(crate) fn report_node(&mut self) {
        if !self.settings.profile.needs_node {
            // There is no such watch, so a change is found at the next inspection.
            return self.await_wake_up();
        }
        let no_kubeconfig = || Condition::new(Reason::ApiUnreachable, "no kubeconfig");
        self.tell(Event::Node(NodeReport {
            name: Some(self.node_name.clone()),
            cluster: self.cluster.id(),
            state: self.node.clone(),
            trouble: (!self.has_kubeconfig).then(no_kubeconfig),
        }));
    }

    /// After a change that nothing announces, the next regular inspection has to be played out.
    pub(crate) fn await_wake_up(&mut self) {
        let next = self.real + WAKE_UP.mul_f64(self.rng.f64());
        self.wake_up_at.get_or_insert(next);
    }

    pub(crate) fn restart(&mut self) {
        self.mono = Duration::ZERO;
        self.call = None;
        self.auditor.restarted(&self.folder.records);
        let (name, stored) = (Some(self.node_name.clone()), self.folder.linked.clone());
        let (inspection, rng) = (self.inspect(), self.rng.fork());
        self.rotation = Rotation::new(self.settings, name, stored, inspection, self.now(), rng);
        self.report_node();
    }

    /// Jumps from one wake-up to the next, and has the auditor check every step.
    pub(crate) fn run_for(&mut self, length: Duration) -> Result<(), String> {
        let end = self.real + length;
        for _ in 0..100_000 {
            self.settle()?;
            Auditor::check_rest(self)?;
            if self.real >= end {
                return Ok(());
            }
            let own = self.rotation.deadline(self.now()).map(|at| self.real + (at - self.mono));
            let ripening = self.filed.as_ref().map(|it| it.ripe_at).filter(|at| *at > self.real);
            let next =
                [own, ripening, self.wake_up_at].into_iter().flatten().fold(end, Duration::min);
            self.pass(next.saturating_sub(self.real));
        }
        Err("it wakes up without end".into())
    }

    pub(super) fn pass(&mut self, time: Duration) {
        self.real += time;
        self.mono += time;
    }

    fn tell(&mut self, event: Event) {
        self.rotation.handle(self.now(), event);
    }

    fn settle(&mut self) -> Result<(), String> {
        if self.wake_up_at.take_if(|at| *at <= self.real).is_some() {
            self.tell(Event::WakeUp);
        }
        for _ in 0..500 {
            let Some(action) = self.rotation.poll(self.now()) else {
                // As in the executor, the signer is heard only when there is nothing to do.
                self.run_cluster();
                match self.hear_signer() {
                    Some(event) => self.tell(event),
                    None => return Ok(()),
                }
                continue;
            };
            if self.crash_after.take_if(|left| *left == 0).is_some() {
                self.restart();
                continue;
            }
            self.crash_after = self.crash_after.map(|left| left - 1);
            Auditor::check_action(self, &action)?;
            self.carry_out(action)?;
        }
        Err("it acts without end".into())
    }

    fn carry_out(&mut self, action: Action) -> Result<(), String> {
        match action {
            Action::Inspect => {
                let inspection = self.inspect();
                self.tell(Event::Inspected(Box::new(inspection)));
            }
            Action::MakePlaceholder { .. } => {
                let (serial, now) = (self.rng.u64(..), self.now().wall);
                self.tell(Event::PlaceholderMade(Ok(pair(Unsigned {
                    serial,
                    node_name: "",
                    issuer: Certificate::PLACEHOLDER_ISSUER,
                    names: &[],
                    public_key: &[],
                    not_before: now,
                    not_after: now + YEAR,
                }))));
            }
            Action::MakeRequest { node_name, names } => {
                let (profile, serial) = (self.settings.profile, self.rng.u64(..));
                let made =
                    KeyedRequest::unsigned(profile, serial, &node_name, names, SAMPLE.key.clone());
                self.tell(Event::RequestMade(Ok(made)));
            }
            Action::Write(Write::KeptFiles) if self.is_kept_file_blocked => {
                self.tell(Event::Written(Err(Error::invalid("is a directory"))));
            }
            Action::Write(_) if self.is_disk_full => {
                self.tell(Event::Written(Err(Error::invalid("full"))))
            }
            Action::Write(write) => {
                match write {
                    Write::Pair(pair) => {
                        self.folder.linked = Some(pair);
                        self.folder.is_kubelets_link = false;
                    }
                    Write::Records(records) => self.folder.records = *records,
                    Write::Kubeconfig => self.is_link_named = true,
                    Write::SplitFiles | Write::KeptFiles => {}
                }
                self.tell(Event::Written(Ok(())));
            }
            Action::Submit(request) => {
                if self.outage.is_none() || self.loses_replies {
                    self.file(&request)?;
                }
                self.call = Some(Call { request, reported: None });
            }
            Action::Resume(request) => self.call = Some(Call { request, reported: None }),
            Action::EndCall => self.call = None,
            Action::CountFailure(reason) => self.failures.push(reason),
            Action::Warn(warning) => self.warnings.push(warning),
            Action::CountRequest | Action::ObserveRotation(_) | Action::Inform(_) => {}
        }
        Ok(())
    }

    fn inspect(&mut self) -> Inspection {
        self.dialled = self.cluster.clone();
        self.filed.take_if(|filed| !filed.cluster.id().is_same_cluster(&self.cluster.id()));
        let Folder { linked, is_kubelets_link, records } = &self.folder;
        let contents = FolderContents {
            linked: linked.clone(),
            is_kubelets_link: *is_kubelets_link,
            has_key_files: linked.is_some() || records.request.is_some(),
            records: records.clone(),
            lacks_split_files: false,
            lacks_kept_files: self.is_kept_file_blocked,
        };
        let named =
            rotation::Cluster { id: self.cluster.id(), ca: Some(self.cluster.authorities()) };
        let kubeconfig =
            if self.has_kubeconfig { Kubeconfig::Names(named) } else { Kubeconfig::Missing };
        Inspection { folder: Some(Ok(contents)), signer_ca: None, kubeconfig: Some(kubeconfig) }
    }

    fn file(&mut self, request: &KeyedRequest) -> Result<(), String> {
        if self.state_of(request).is_some() {
            return Ok(());
        }
        self.filed = Some(Filed {
            request: request.clone(),
            state: State::Waiting(Stage::AwaitingApproval),
            cluster: self.dialled.clone(),
            ripe_at: self.real + faults::some_time(&mut self.rng, Duration::from_secs(5)),
        });
        self.filings.push(self.real);
        self.auditor.check_pace(request.request.name(), self.mono)
    }

    pub(super) fn state_of(&self, request: &KeyedRequest) -> Option<&State> {
        let filed = self.filed.as_ref()?;
        (filed.request.request.name() == request.request.name()).then_some(&filed.state)
    }

    fn run_cluster(&mut self) {
        let now = self.true_time();
        if let Some(filed) = self.filed.as_mut().filter(|filed| filed.ripe_at <= self.real)
            && filed.advance(self.behaviour, now, &mut self.rng)
        {
            filed.ripe_at = self.real + Duration::from_millis(self.rng.u64(1..2000));
        }
    }

    fn hear_signer(&mut self) -> Option<Event> {
        let call = self.call.take()?;
        let stage = match (&self.outage, self.state_of(&call.request)) {
            (Some(error), _) => return Some(Event::Replied(Reply::CallFailed(error.clone()))),
            (None, None) => return Some(Event::Replied(Reply::Gone)),
            (None, Some(State::Ended(reply))) => return Some(Event::Replied(reply.clone())),
            (None, Some(State::Waiting(stage))) => *stage,
        };
        let is_news = call.reported != Some(stage);
        self.call = Some(Call { reported: Some(stage), ..call });
        is_news.then_some(Event::Progress(stage))
    }
}
