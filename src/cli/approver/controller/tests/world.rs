//! Plays the API server and the clock for a controller, and notes what it does.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use crate::Name;
use crate::cli::approver::controller::*;
use crate::cli::policy::{NodeClaims, NodeRequest, ProtectedAddresses, Ruling, policy_from_flags};
use crate::cli::view::RequestId;
use crate::node::{AddressType, NodeAddress};

/// Something that happens to the controller, or to the API server behind it.
pub(super) enum Step {
    Event(Event),
    /// From now on, this node's writes take so many milliseconds, and end so.
    Writes(String, u64, Result<(), WriteError>),
    /// From now on, reads find these addresses of the API server. With `None` they fail.
    Reads(Option<Vec<Name>>),
}

/// When each step happens, in milliseconds.
pub(super) type Script = Vec<(u64, Step)>;

pub(super) struct World {
    pub(super) controller: Controller,
    /// Each call and each log line, with its time in milliseconds.
    pub(super) trace: Vec<(u64, String)>,
    pub(super) skipped: usize,
    /// By time, and then by order of arrival.
    agenda: BTreeMap<(u64, usize), Step>,
    steps: usize,
    writes: HashMap<String, (u64, Result<(), WriteError>)>,
    api_server: Option<Vec<Name>>,
}

impl World {
    /// Starts a controller on an empty cluster, and plays the script until `end`. The trace leaves
    /// out the start, so a script begins at [`START`].
    pub(super) fn play(flags: &str, mode: Mode, script: Script, end: u64) -> Self {
        let mut world = Self {
            controller: Controller::new(
                policy_from_flags(flags),
                mode,
                fastrand::Rng::with_seed(1),
            ),
            trace: Vec::new(),
            skipped: 0,
            agenda: BTreeMap::new(),
            steps: 0,
            writes: HashMap::new(),
            api_server: Some(Vec::new()),
        };
        world.schedule(0, update(Update::ListEnded(Source::Nodes)));
        world.schedule(0, Step::Event(Event::RequestListEnded));
        if mode.is_once {
            world.schedule(0, update(Update::ProtectedAddresses(ProtectedAddresses::default())));
        }
        for (at, step) in script {
            world.schedule(at, step);
        }
        let mut time = 0;
        while time <= end {
            while let Some(next) = world.agenda.first_entry().filter(|it| it.key().0 <= time) {
                let step = next.remove();
                world.take(step, time);
            }
            for action in world.controller.poll(now(time)) {
                world.carry_out(action, time);
            }
            let deadline = world.controller.deadline().as_nanos().div_ceil(1_000_000) as u64;
            assert!(deadline > time, "the controller spins at {time} ms");
            time = world.agenda.keys().next().map_or(deadline, |(at, _)| deadline.min(*at));
        }
        world.trace.retain(|(at, _)| *at >= START);
        world
    }

    /// The times of the lines in the trace that start so.
    pub(super) fn times(&self, start: &str) -> Vec<u64> {
        self.trace.iter().filter(|(_, line)| line.starts_with(start)).map(|(at, _)| *at).collect()
    }

    fn schedule(&mut self, at: u64, step: Step) {
        self.steps += 1;
        self.agenda.insert((at, self.steps), step);
    }

    fn take(&mut self, step: Step, time: u64) {
        match step {
            Step::Event(event) => self.controller.handle(event, now(time)),
            Step::Writes(node, takes, result) => {
                self.writes.insert(format!("system:node:{node}"), (takes, result));
            }
            Step::Reads(api_server) => self.api_server = api_server,
        }
    }

    fn carry_out(&mut self, action: Action, time: u64) {
        let line = match action {
            Action::ReadProtectedAddresses => {
                let answer = match &self.api_server {
                    Some(names) => Update::ProtectedAddresses(ProtectedAddresses {
                        api_server: names.iter().cloned().collect(),
                        ..ProtectedAddresses::default()
                    }),
                    None => Update::Failed(Source::ProtectedAddresses, "403".into()),
                };
                self.schedule(time + CALL, update(answer));
                "read".to_owned()
            }
            Action::Write(write) => {
                let line =
                    format!("write {} {}", write.request.name, write.verdict.reason.as_str());
                let behaviour = self.writes.get(&*write.request.id.requester).cloned();
                let (takes, result) = behaviour.unwrap_or((CALL, Ok(())));
                self.schedule(time + takes, Step::Event(Event::WriteEnded(write, result)));
                line
            }
            Action::Post(post) => {
                self.schedule(time + CALL, Step::Event(Event::PostEnded(Ok(()))));
                format!("post {}", post.name)
            }
            Action::Report(Outcome { request, verdict, write_error: None, .. }) => {
                format!("log {request} {}", verdict.reason.as_str())
            }
            Action::Report(Outcome { request, .. }) => format!("unwritten {request}"),
            Action::Warn(_) => "warn".to_owned(),
            Action::Inform(_) => return,
            Action::CountSkipped(count) => {
                self.skipped += count;
                return;
            }
        };
        self.trace.push((time, line));
    }
}

pub(super) fn now(milliseconds: u64) -> Now {
    let mono = Duration::from_millis(milliseconds);
    Now { wall: SystemTime::UNIX_EPOCH + mono, mono }
}

pub(super) fn update(update: Update) -> Step {
    Step::Event(Event::Snapshot(update))
}

pub(super) fn ip(number: u32) -> Name {
    Name::Ip(std::net::Ipv4Addr::from_bits(0xc612_0000 + number).into())
}

pub(super) fn node_info(name: &str, ip_number: u32) -> NodeClaims {
    let address = ip(ip_number).to_string().replace("IP:", "");
    NodeClaims::new(name, &[NodeAddress::new(AddressType::InternalIP, address)])
}

pub(super) fn node(name: &str, ip_number: u32) -> Step {
    update(Update::Node(node_info(name, ip_number)))
}

/// The request `a-7` is node `a`'s, and is newer than `a-6`.
pub(super) fn request(name: &str, ip_number: u32) -> PendingRequest {
    let (node, serial) = name.rsplit_once('-').unwrap();
    PendingRequest {
        id: RequestId { requester: format!("system:node:{node}").into(), uid: name.into() },
        name: name.into(),
        resource_version: serial.into(),
        created: None,
        examined: Ok(NodeRequest {
            node: node.to_owned(),
            names: [ip(ip_number)].into(),
            lifetime: None,
            is_verified: true,
        }),
        preserved: Box::default(),
    }
}

pub(super) fn changed(request: PendingRequest) -> Step {
    Step::Event(Event::RequestChanged(Observed::Pending(request)))
}

pub(super) fn file(name: &str, ip_number: u32) -> Step {
    changed(request(name, ip_number))
}

pub(super) fn file_denied(name: &str, reason: RulingReason) -> Step {
    changed(PendingRequest { examined: Err(Ruling::new(reason, "no")), ..request(name, 0) })
}

pub(super) const START: u64 = 1000;
/// How long a call takes, in milliseconds.
const CALL: u64 = 10;
