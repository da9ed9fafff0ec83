//! A cluster that goes through a change of CA by its own rules.
//!
//! Its nodes do whatever they are told, without the agent's own refusals, so that the plan alone
//! has to keep everybody in. After each write it is checked that nobody is locked out.

use std::collections::BTreeMap;

use super::super::ALL;
use super::super::world::World;
use crate::certificate::samples::CA;
use crate::cli::change::engine::{Action, CaAction, Condition, Journal, Next, Plan, Step};
use crate::cli::change::plans::{CaWish, HandOver, rotate_ca};
use crate::cli::edit::Setting;
use crate::cli::task::Component::{ApiServer, Kubelet};
use crate::cli::task::{Authorities, Ca, CaWork, Cas, Change, Component, Pem, Standing};
use crate::cli::view::{AddonPod, CaStage, KubeadmAddon, Node, NodeView, Tried, View};
use crate::node::{AddressType, NodeAddress};
use crate::signer::Authority;

#[derive(Clone, Debug)]
pub(super) struct Machine {
    pub(super) uid: u64,
    pub(super) is_down: bool,
    pub(super) refuses: bool,
    pub(super) trusts: Cas,
    pub(super) client: Ca,
    pub(super) serving: Ca,
    /// When its kube-proxy started, and what that trusts.
    pub(super) proxy: (i64, Cas),
    pub(super) control_plane: Option<ControlPlane>,
}

#[derive(Clone, Debug)]
pub(super) struct ControlPlane {
    pub(super) trusts: Cas,
    /// What its API server has loaded for kubelets.
    pub(super) for_kubelets: Cas,
    pub(super) kubeconfigs: Cas,
    pub(super) signer: Ca,
    pub(super) keys: Cas,
}

/// What a kubeconfig trusts, and the CA of its certificate.
type Kubeconfig = (Cas, Ca);

pub(super) struct Cluster {
    pub(super) machines: BTreeMap<String, Machine>,
    pub(super) verifies: bool,
    pub(super) view: View,
    pub(super) journal: Journal,
    /// The caller's, of which the first is the one that is given.
    pub(super) kubeconfigs: Vec<Kubeconfig>,
    pub(super) published: Cas,
    pub(super) for_joiners: Cas,
    pub(super) is_endorsed: bool,
    pub(super) taken: Vec<String>,
    given_up: Vec<String>,
    goal: Ca,
}

impl Cluster {
    /// Two control-plane nodes and three workers.
    pub(super) fn new() -> Self {
        let old = Cas::from(Ca::Old);
        let mut cluster = Self {
            machines: BTreeMap::new(),
            verifies: true,
            view: World::new().view,
            journal: Journal::default(),
            kubeconfigs: vec![(old, Ca::Old)],
            published: old,
            for_joiners: old,
            is_endorsed: false,
            taken: Vec::new(),
            given_up: Vec::new(),
            goal: Ca::New,
        };
        ["cp1", "cp2", "w1", "w2", "w3"].into_iter().for_each(|name| cluster.join(name));
        cluster.view.ca.has_uploaded_certs = true;
        cluster
    }

    pub(super) fn machine(&mut self, name: &str) -> &mut Machine {
        self.machines.get_mut(name).unwrap()
    }

    pub(super) fn control_planes(&mut self) -> impl Iterator<Item = &mut ControlPlane> {
        self.machines.values_mut().filter_map(|it| it.control_plane.as_mut())
    }

    pub(super) fn set_down(&mut self, name: &str) {
        self.machine(name).is_down = true;
    }

    /// As kubeadm does it: a control-plane node gets one key, and one CA in its kubeconfigs.
    pub(super) fn join(&mut self, name: &str) {
        let (signer, trusts) = self
            .control_planes()
            .last()
            .map_or((Ca::Old, Ca::Old.into()), |it| (it.signer, it.trusts));
        let control_plane = name.starts_with("cp").then_some(ControlPlane {
            trusts,
            for_kubelets: trusts,
            kubeconfigs: signer.into(),
            signer,
            keys: signer.into(),
        });
        self.view.ca.now += 1;
        let machine = Machine {
            uid: self.view.ca.now.unsigned_abs(),
            is_down: false,
            refuses: false,
            trusts: self.for_joiners,
            client: signer,
            serving: signer,
            proxy: (self.view.ca.now, self.published),
            control_plane,
        };
        self.machines.insert(name.to_owned(), machine);
    }

    /// Takes steps until the plan has none. The error is why it has stopped short.
    pub(super) fn run(&mut self, stage: CaStage, given_up: &[&str]) -> Result<(), String> {
        self.run_with(stage, given_up, &mut |_| true)
    }

    /// `goes_on` is called before each write. It may meddle, and it may kill the run.
    pub(super) fn run_with(
        &mut self,
        stage: CaStage,
        given_up: &[&str],
        goes_on: &mut dyn FnMut(&mut Self) -> bool,
    ) -> Result<(), String> {
        let plan = self.begin(stage, given_up);
        self.look();
        for _ in 0..200 {
            let step = match plan.next(&self.view, &self.journal) {
                Next::Do(step) => step,
                Next::Done => return Ok(()),
                Next::Stop(reason) => return Err(reason),
            };
            self.take(&step, goes_on).ok_or("it was killed")?;
            self.taken.push(step.to_string());
            self.refresh();
        }
        panic!("the plan does not end: {:#?}", self.taken);
    }

    /// A new run, which knows nothing of the nodes.
    pub(super) fn begin(&mut self, stage: CaStage, given_up: &[&str]) -> Plan {
        (self.given_up, self.goal) =
            (given_up.iter().map(ToString::to_string).collect(), stage.goal());
        self.view.nodes.clear();
        self.view.ca.this_run = Default::default();
        self.refresh();
        let is_fit = |(trusts, issuer): &Kubeconfig| trusts.has(self.goal) && *issuer == self.goal;
        let needs_one = stage != CaStage::Prepare && !self.kubeconfigs.iter().any(is_fit);
        let request = Some((CA.0.certificate.clone(), Vec::new()));
        let hand_over = needs_one.then(|| HandOver { file: "next".to_owned(), request });
        rotate_ca(ALL, CaWish { stage, authorities: self.authorities(), given: None, hand_over })
    }

    pub(super) fn look(&mut self) {
        self.view.ca.this_run.seen_too_early.clear();
        for node in &mut self.view.nodes {
            let machine = &self.machines[node.name()];
            for component in node.components().filter(|_| !machine.is_down) {
                if !node.node.is_windows && node.is_selected {
                    node.set_standing(component, Some(machine.standing(component, self.verifies)));
                }
            }
        }
    }

    /// Panics if a node, a pod of kubeadm's or the caller could not use some API server, or be
    /// used by it. A node that is given up is lost instead.
    pub(super) fn assert_nobody_is_locked_out(&mut self) {
        let servers = self.control_planes().map(|it| it.clone()).collect::<Vec<_>>();
        let verifies = self.verifies;
        let is_in = |it: &Machine| {
            servers.iter().all(|server| {
                it.trusts.has(server.signer)
                    && (it.is_down || it.proxy.1.has(server.signer))
                    && it
                        .control_plane
                        .as_ref()
                        .is_none_or(|own| own.kubeconfigs.has(server.signer))
                    && server.trusts.has(it.client)
                    && (!verifies || server.for_kubelets.has(it.serving))
            })
        };
        let given_up = &self.given_up;
        self.machines.retain(|name, it| is_in(it) || !given_up.contains(name));
        let out = self.machines.iter().find(|(_, it)| !is_in(it));
        assert!(out.is_none(), "{out:#?} {servers:#?} {:#?}", self.taken);
        let works = |(trusts, issuer): &Kubeconfig| {
            servers
                .iter()
                .all(|it| it.trusts.has(*issuer) && (trusts.has(it.signer) || self.is_endorsed))
        };
        assert!(self.kubeconfigs.iter().any(works), "the caller: {:#?}", self.taken);
        assert!(servers.iter().all(|it| self.for_joiners.has(it.signer) && it.keys.has(it.signer)));
    }

    fn authorities(&self) -> Authorities {
        let first = Authorities { old: Pem(CA.0.certificate.clone()), new: None };
        self.journal.ca_change.as_ref().map_or(first, |it| it.authorities.clone())
    }

    /// What the API shows. What was seen on a node stays, as in the engine.
    fn refresh(&mut self) {
        let (authorities, verifies) = (self.authorities(), self.verifies);
        let mut world = World::new();
        world.set_api_server("cp1", verifies.then_some("ca.crt"), true);
        let node = |(name, machine): (&String, &Machine)| {
            let (name, uid) = (name.clone(), machine.uid.to_string());
            let is_control_plane = machine.control_plane.is_some();
            let known = self.view.node(&name).filter(|it| it.node.uid == uid).cloned();
            NodeView {
                is_down: machine.is_down,
                is_selected: !self.given_up.contains(&name),
                api_server: world.view.nodes[0].api_server.clone().filter(|_| is_control_plane),
                node: Node {
                    is_windows: name == "windows",
                    addresses: vec![NodeAddress::new(AddressType::InternalIP, &name)],
                    name,
                    uid,
                    is_control_plane,
                    ..Node::default()
                },
                ..known.unwrap_or_default()
            }
        };
        self.view.nodes = self.machines.iter().map(node).collect();
        let pod = |(name, machine): (&String, &Machine)| AddonPod {
            addon: KubeadmAddon::KubeProxy,
            name: name.clone(),
            node: name.clone(),
            started: machine.proxy.0,
            is_ready: true,
        };
        let ca = &mut self.view.ca;
        ca.now += 1;
        ca.addon_pods = self.machines.iter().map(pod).collect();
        ca.for_joiners = Some(authorities.edited("", self.for_joiners));
        ca.endorsement = self.is_endorsed.then(String::new);
        self.view.authority = authorities.edited("", self.published).into();
    }

    fn take(&mut self, step: &Step, goes_on: &mut dyn FnMut(&mut Self) -> bool) -> Option<()> {
        let mut write = |cluster: &mut Self, change: &mut dyn FnMut(&mut Self)| {
            goes_on(cluster).then(|| change(cluster))?;
            cluster.assert_nobody_is_locked_out();
            Some(())
        };
        for (node, change) in step.changes() {
            let mut has_failed = false;
            write(self, &mut |it| has_failed = !it.work(node, change))?;
            (!has_failed).then_some(())?;
        }
        write(self, &mut |it| match &step.action {
            Action::Inspect(_) => it.look(),
            Action::Ca(action) => it.act(action),
            _ => {}
        })?;
        write(self, &mut |it| {
            step.after.iter().for_each(|note| it.journal.note(note, &it.view));
            if let Some(Condition::Published(_, cas)) = step.awaits.first() {
                assert!(it.control_planes().all(|it| it.trusts == *cas), "it would wait for ever");
                (it.published, it.view.ca.this_run.published) = (*cas, Some(*cas));
            }
        })
    }

    fn act(&mut self, action: &CaAction) {
        let authorities = self.authorities();
        match action {
            CaAction::SetForJoiners(bundle, endorsement) => {
                (self.for_joiners, self.is_endorsed) =
                    (authorities.among(bundle), endorsement.is_some());
            }
            CaAction::SetForClients(bundle) => self.view.ca.for_clients.clone_from(bundle),
            CaAction::SetSignersFile(file) => {
                let edited = self.view.kubeadm_config.with(Setting::KubeadmSigner, file);
                self.view.kubeadm_config = edited.unwrap();
            }
            CaAction::DeleteUploadedCerts => self.view.ca.has_uploaded_certs = false,
            CaAction::RestartPods(_, names, _) => {
                let started = (self.view.ca.now, self.published);
                let pods = self.machines.iter_mut().filter(|(name, _)| names.contains(name));
                pods.for_each(|(_, it)| it.proxy = started);
            }
            CaAction::WriteKubeconfig(_) => {
                assert!(self.view.ca.this_run.callers_certificate.is_some());
                self.kubeconfigs.truncate(1);
                self.kubeconfigs.push((Cas::BOTH, self.goal));
                self.view.ca.this_run.has_written_kubeconfig = true;
            }
        }
    }

    /// False if the node has gone down under its pod, which ends the run.
    fn work(&mut self, name: &str, change: &Change) -> bool {
        let (component, work) = (change.component(), &change.ca_task().unwrap().work);
        let leader = self.control_planes().last().unwrap().signer;
        let Some(machine) = self.machines.get_mut(name).filter(|it| !it.is_down) else {
            return false;
        };
        if machine.refuses && component == Kubelet {
            let node = self.view.node_mut(name).unwrap();
            node.obstacles.push((component, "it refuses".to_owned()));
            node.renewals.push((component, Tried::InVain));
            return true;
        }
        let this_run = &mut self.view.ca.this_run;
        if component == Kubelet {
            this_run.seen_too_early.remove(name);
        } else if let CaWork::Issue(_) = work {
            this_run.seen_too_early =
                self.view.nodes.iter().map(|it| it.name().to_owned()).collect();
        }
        match (work, machine.control_plane.as_mut().filter(|_| component == ApiServer)) {
            (CaWork::Trust { cas, .. }, None) => machine.trusts = *cas,
            (CaWork::Issue(_), None) => (machine.client, machine.serving) = (leader, leader),
            (CaWork::Trust { cas, restart }, Some(own)) => {
                (own.trusts, own.kubeconfigs, own.keys) = (*cas, *cas, own.keys & *cas);
                own.for_kubelets = if restart.is_some() { *cas } else { own.for_kubelets };
            }
            (CaWork::Issue(ca), Some(own)) => own.signer = *ca,
            (CaWork::Make { .. }, Some(own)) => {
                own.keys = Cas::BOTH;
                let new = Authority::generate("the new CA").unwrap().0.certificate;
                this_run.endorsed = Some((Pem(new), String::new()));
            }
            (CaWork::Offer, Some(_)) => drop(this_run.recipients.insert(name.into(), name.into())),
            (CaWork::Seal { ca, recipient }, Some(own)) if own.keys.has(*ca) => {
                this_run.sealed.insert(recipient.clone(), format!("for {recipient}"));
            }
            (CaWork::Keep { .. }, Some(own)) if own.keys == Cas::BOTH => {
                let new = change.ca_task().unwrap().authorities.new.clone();
                this_run.endorsed = new.map(|new| (new, String::new()));
            }
            (CaWork::Keep { ca, sealed }, Some(own)) if *sealed == format!("for {name}") => {
                own.keys = own.keys | (*ca).into();
            }
            (CaWork::Certify { ca, like, .. }, Some(own)) if own.keys.has(*ca) => {
                this_run.callers_certificate = Some(like.clone());
            }
            _ => panic!("{name} cannot do {work:?}"),
        }
        let standing = machine.standing(component, self.verifies);
        self.view.node_mut(name).unwrap().set_standing(component, Some(standing));
        true
    }
}

impl Machine {
    fn standing(&self, component: Component, verifies: bool) -> Standing {
        let Some(own) = self.control_plane.as_ref().filter(|_| component == ApiServer) else {
            return Standing {
                trusted: self.trusts,
                known: self.trusts,
                needed: Cas::from(self.client) | self.serving.into(),
                keys: Cas::NONE,
                api_server: Cas::NONE,
                has_spares: false,
            };
        };
        let is_stale = own.for_kubelets != own.trusts && (verifies || own.trusts != Cas::BOTH);
        Standing {
            trusted: if is_stale { Cas::NONE } else { own.trusts & own.kubeconfigs },
            known: if is_stale { Cas::BOTH } else { own.trusts | own.kubeconfigs },
            needed: own.signer.into(),
            keys: own.keys,
            api_server: if is_stale { Cas::NONE } else { own.trusts },
            has_spares: own.keys == Cas::BOTH,
        }
    }
}
