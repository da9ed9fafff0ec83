//! A cluster, a folder and two clocks around the state machine, with the driver's part played out.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::auditor::Auditor;
use super::{DAY, YEAR, faults};
use crate::clock::{Now, WAKE_UP};
use crate::condition::Condition;
use crate::manager::NodeState;
use crate::rotation::{Action, Event, Held, Pacing, Refusal, Request, Rotation, Stage};
use crate::{FeatureGates, Name, Reason, SignerError, Template};

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) rotation: Rotation,
    pub(super) auditor: Auditor,
    /// True time since the start, which the cluster goes by.
    pub(super) real: Duration,
    mono: Duration,
    clock_error: i64,
    pub(super) gates: FeatureGates,
    pub(super) lifetime: Duration,
    pub(super) node: NodeState,
    pub(super) template: Template,
    pub(super) requests: Vec<Filed>,
    pub(super) filed: usize,
    pub(super) folder: Folder,
    pub(super) behaviour: Behaviour,
    pub(super) outage: Option<SignerError>,
    /// During an outage, a request is filed and the reply is lost.
    pub(super) loses_replies: bool,
    pub(super) is_disk_full: bool,
    /// The process is killed before it carries out this many more actions.
    pub(super) crash_after: Option<u32>,
    /// The call under way, and the stage that it last reported.
    call: Option<Option<Stage>>,
    pub(super) answer: Option<Held>,
}

#[derive(Default)]
pub(super) struct Folder {
    pub(super) current: Option<Held>,
    pub(super) pending: Option<Request>,
    refusal: Option<Refusal>,
}

pub(super) struct Filed {
    pub(super) request: Request,
    pub(super) state: State,
    /// When the approver or the signer next looks at it.
    ripe_at: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum State {
    Pending,
    Approved,
    Issued(Held),
    Refused(Reason),
    Deleted,
}

/// How the approver and the signer act.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Behaviour {
    Prompt,
    Slow,
    NeverSigns,
    Refuses(Reason),
    /// Answers start this many seconds from now.
    Misdates(i64),
    /// The signer's CA has half a minute left.
    CutsShort,
}

impl Behaviour {
    pub(super) const FAULTY: [Self; 9] = [
        Self::Slow,
        Self::NeverSigns,
        Self::Refuses(Reason::Denied),
        Self::Refuses(Reason::SigningFailed),
        Self::Refuses(Reason::BadCertificate),
        Self::Misdates(-400 * 86_400),
        Self::Misdates(86_400),
        Self::Misdates(200),
        Self::CutsShort,
    ];
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let lifetimes = [Duration::from_mins(10), DAY, 30 * DAY, YEAR, YEAR, YEAR];
        let mut world = Self {
            rotation: Rotation::new(Pacing::Shared, rng.fork()),
            auditor: Auditor::default(),
            real: Duration::ZERO,
            mono: Duration::ZERO,
            clock_error: 0,
            gates: FeatureGates { allow_dns_only_node_csr: rng.u8(0..4) == 0 },
            lifetime: rng.choice(lifetimes).unwrap_or(YEAR),
            node: NodeState::Unread,
            template: Template::new(&[]),
            requests: Vec::new(),
            filed: 0,
            folder: Folder::default(),
            behaviour: Behaviour::Prompt,
            outage: None,
            loses_replies: false,
            is_disk_full: false,
            crash_after: None,
            call: None,
            answer: None,
            rng,
        };
        world.set_node(|_| faults::node(0, false));
        world
    }

    pub(super) fn now(&self) -> Now {
        Now { wall: shift(self.true_time(), self.clock_error), mono: self.mono }
    }

    pub(super) fn true_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + 50 * YEAR + self.real
    }

    pub(super) fn tell(&mut self, event: Event) {
        self.auditor.heard(&event);
        self.rotation.handle(self.now(), event);
    }

    pub(super) fn set_node(&mut self, node: impl FnOnce(&mut Rng) -> NodeState) {
        self.node = node(&mut self.rng);
        self.template = Template::new(self.node.addresses());
        self.send_node();
    }

    pub(super) fn is_tainted(&self) -> bool {
        matches!(self.node, NodeState::Found { awaits_cloud_provider: true, .. })
    }

    /// Nothing wakes the process for this but its regular look at the clock.
    pub(super) fn step_clock(&mut self, error: i64) {
        if std::mem::replace(&mut self.clock_error, error) != error {
            self.auditor.excuse_wait();
            self.pass(WAKE_UP);
        }
    }

    pub(super) fn suspend(&mut self, length: Duration) {
        self.real += length;
        self.pass(WAKE_UP);
    }

    pub(super) fn replace_ca(&mut self) {
        if let Some(current) = &mut self.folder.current {
            current.defect = Some(Condition::new(Reason::UntrustedIssuer, "old CA"));
        }
        self.tell(Event::Loaded(self.folder.current.clone()));
    }

    pub(super) fn restart(&mut self) {
        self.rotation = Rotation::new(Pacing::Shared, self.rng.fork());
        (self.mono, self.call, self.answer) = (Duration::ZERO, None, None);
        self.auditor.restarted(self.folder.refusal.as_ref().map_or(0, |refusal| refusal.count));
        self.tell(Event::Loaded(self.folder.current.clone()));
        let refusal = self.folder.refusal.clone().map(Event::RestoredRefusal);
        let request = self.folder.pending.clone().map(Event::RestoredRequest);
        refusal.into_iter().chain(request).for_each(|event| self.tell(event));
        self.send_node();
    }

    /// Jumps from one wake-up to the next.
    pub(super) fn run_for(&mut self, length: Duration) -> Result<(), String> {
        let end = self.real + length;
        for _ in 0..100_000 {
            self.settle()?;
            Auditor::check_rest(self)?;
            if self.real >= end {
                return Ok(());
            }
            let own = self.rotation.deadline(self.now()).map(|at| self.real + (at - self.mono));
            let ripening = self.requests.iter().map(|it| it.ripe_at).filter(|at| *at > self.real);
            self.pass(ripening.chain(own).fold(end, Duration::min) - self.real);
        }
        Err("it wakes up without end".into())
    }

    fn pass(&mut self, time: Duration) {
        (self.real, self.mono) = (self.real + time, self.mono + time);
    }

    fn send_node(&mut self) {
        if let Some(wanted) = self.node.wanted(&self.template, self.gates) {
            self.tell(Event::Node(wanted));
        }
    }

    fn settle(&mut self) -> Result<(), String> {
        if !self.is_disk_full {
            // The driver's regular look at the folder.
            self.tell(Event::FolderTrouble(None));
        }
        for _ in 0..200 {
            self.run_cluster();
            self.hear_signer();
            let Some(action) = self.rotation.poll(self.now()) else {
                return Ok(());
            };
            match self.crash_after.take() {
                Some(0) => self.restart(),
                left => {
                    self.crash_after = left.map(|left| left - 1);
                    Auditor::check_action(self, &action)?;
                    self.act(action)?;
                }
            }
        }
        Err("it acts without end".into())
    }

    fn act(&mut self, action: Action) -> Result<(), String> {
        let full = || Event::FolderTrouble(Some(Condition::new(Reason::StoreFailed, "full")));
        match action {
            Action::Prepare(_) | Action::Store if self.is_disk_full => self.tell(full()),
            Action::Prepare(names) => self.prepare(names),
            Action::Submit => {
                if self.outage.is_none() || self.loses_replies {
                    self.file()?;
                }
                self.call = Some(None);
            }
            Action::Resume => self.call = Some(None),
            Action::Store => {
                self.folder = Folder { current: self.answer.take(), ..Folder::default() };
                self.tell(Event::Stored);
            }
            Action::Abandon => (self.call, self.answer, self.folder.pending) = (None, None, None),
            Action::SaveRefusal(_) if self.is_disk_full => self.auditor.excuse_wait(),
            Action::SaveRefusal(refusal) => self.folder.refusal = Some(refusal),
            Action::CountFailure(_) | Action::Warn(_) => {}
        }
        Ok(())
    }

    fn prepare(&mut self, names: Arc<[Name]>) {
        let request = Request { name: self.rng.u64(..).to_string(), names, since: self.now().wall };
        self.folder.pending = Some(request.clone());
        // The requests before it no longer matter to anybody.
        self.requests.clear();
        self.tell(Event::Prepared(request));
    }

    fn file(&mut self) -> Result<(), String> {
        let request =
            self.folder.pending.clone().ok_or("it files a request whose key is not saved")?;
        if self.own_request().is_none_or(|filed| filed.state == State::Deleted) {
            let is_new = self.own_request().is_none();
            let ripe_at = self.real + faults::some_time(&mut self.rng, Duration::from_secs(5));
            self.requests = vec![Filed { request, state: State::Pending, ripe_at }];
            self.filed += 1;
            if is_new {
                self.auditor.check_pace(self.mono)?;
            }
        }
        Ok(())
    }

    pub(super) fn own_request(&self) -> Option<&Filed> {
        self.requests.iter().find(|it| Some(&it.request) == self.folder.pending.as_ref())
    }

    fn run_cluster(&mut self) {
        let (now, lifetime) = (self.true_time(), self.lifetime);
        for filed in self.requests.iter_mut().filter(|it| it.ripe_at <= self.real) {
            let mut issue = |start, length| {
                let (names, draw) = (filed.request.names.clone(), self.rng.f64());
                State::Issued(Held {
                    not_before: start,
                    not_after: start + length,
                    names,
                    draw,
                    defect: None,
                })
            };
            let backdated = now - Duration::from_mins(5);
            filed.state = match (&filed.state, self.behaviour) {
                (State::Pending, Behaviour::Slow) | (State::Approved, Behaviour::NeverSigns) => {
                    continue;
                }
                (State::Pending, Behaviour::Refuses(Reason::Denied)) => {
                    State::Refused(Reason::Denied)
                }
                (State::Pending, _) => State::Approved,
                (State::Approved, Behaviour::Refuses(reason)) => State::Refused(reason),
                (State::Approved, Behaviour::Misdates(seconds)) => {
                    issue(shift(now, seconds), lifetime)
                }
                (State::Approved, Behaviour::CutsShort) => {
                    issue(backdated, Duration::from_secs(330))
                }
                (State::Approved, _) => issue(backdated, lifetime + Duration::from_mins(5)),
                _ => continue,
            };
            filed.ripe_at = self.real + Duration::from_millis(self.rng.u64(1..2000));
        }
    }

    fn hear_signer(&mut self) {
        let Some(reported) = self.call.take() else {
            return;
        };
        let stage = match (&self.outage, self.own_request().map(|filed| filed.state.clone())) {
            (Some(error), _) => return self.tell(Event::CallFailed(error.clone())),
            (_, None | Some(State::Deleted)) => return self.tell(Event::Gone),
            (_, Some(State::Refused(reason))) => {
                return self.tell(Event::Refused(Condition::new(reason, "no")));
            }
            (_, Some(State::Issued(held))) => {
                self.answer = Some(held.clone());
                return self.tell(Event::Issued(held));
            }
            (_, Some(State::Pending)) => Stage::AwaitingApproval,
            (_, Some(State::Approved)) => Stage::AwaitingSignature,
        };
        self.call = Some(Some(stage));
        if reported != Some(stage) {
            self.tell(Event::Progress(stage));
        }
    }
}

fn shift(time: SystemTime, seconds: i64) -> SystemTime {
    let by = Duration::from_secs(seconds.unsigned_abs());
    if seconds < 0 { time - by } else { time + by }
}
