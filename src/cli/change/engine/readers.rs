//! Reads the nodes' certificates with short-lived pods that mount their files read-only.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use super::image::Image;
use super::preflight::admission_cure;
use super::waiting::CALLS_AT_ONCE;
use super::{objects, pod};
use crate::cli::client::{Client, PODS, POLL, own_selector};
use crate::cli::signals::Interruption;
use crate::cli::survey::{FromNodes, read_approver, read_facts};
use crate::cli::task::{
    Access, Assignment, Capability, Change, Outcome, Part, RELEASE, Reading, Task, Work,
};
use crate::cli::view::{
    CERTIFICATES_DIR, Distribution, Facts, Node, NodeObject, NodeReport, OwnPod, Progress, Record,
    Remark, Role, View,
};
use crate::cluster::objects::NODES;
use crate::cluster::{Api, ApiError, Selection};
use crate::node::AddressType::{ExternalIP, InternalIP};
use crate::{Error, ErrorKind, clock};

const COMPONENT: &str = "reader";
/// Its value is when the run began and a random number, which no node can foresee.
const RUN_LABEL: &str = "kubelet-certs/run";
const PODS_AT_ONCE: usize = 200;
/// Most of it is for the image's pull.
const PATIENCE: Duration = Duration::from_secs(90);
/// A run that was killed leaves its pods, and the next one removes those that are this old.
const ABANDONED: Duration = Duration::from_mins(5);

/// Which nodes to read, and with which image.
pub(crate) struct Readers<'a> {
    pub(crate) api: &'a Api,
    /// With none, every Node that the selector matches.
    pub(crate) nodes: &'a [String],
    pub(crate) selector: Option<&'a str>,
    /// As the user gave it, so it may be empty.
    pub(crate) image: &'a Image,
}

/// One pod's job.
struct Errand<'a> {
    node: &'a Node,
    part: Part,
}

/// What all the pods of one run share.
struct Run {
    client: Client,
    image: Image,
}

/// What a pod has left as its termination message, or why it has left none.
type Answer = Result<String, String>;

/// Inspects nodes with no plan and no lock.
pub(super) async fn inspect(
    client: &Client,
    image: &Image,
    view: &View,
    changes: Vec<(String, Vec<Change>)>,
    interruption: &Interruption,
) -> Result<Vec<(Task, Outcome)>, Error> {
    let run = interruption.unless(Run::begin(client, image.clone())).await?;
    let folder = view.kubeadm_config.field("certificatesDir").map(PathBuf::from);
    let folder = folder.filter(|it| it.is_absolute() && !it.starts_with("/etc"));
    let assign = |(node, changes): (String, _)| {
        let mut access = Access::for_inspection();
        let is_control_plane = view.node(&node).is_some_and(|it| it.node.is_control_plane);
        access.reads.extend(folder.clone().filter(|_| is_control_plane));
        Assignment::new(Task { node, work: Work::Inspect(changes) }, access, PATIENCE)
    };
    let assignments = changes.into_iter().map(assign).collect::<Vec<_>>();
    let answers = run.ask(&assignments, interruption).await?;
    let outcome = |(assignment, answer): (Assignment, Answer)| {
        let outcome = answer.and_then(|message| {
            let outcome = assignment.outcome(&message);
            outcome.filter(|it| it.answers(&assignment.task.work)).ok_or_else(no_report)
        });
        (assignment.task, outcome.unwrap_or_else(|reason| Outcome::Refused { reason }))
    };
    Ok(assignments.into_iter().zip(answers).map(outcome).collect())
}

impl Readers<'_> {
    /// Its pods are gone when it returns, also after a signal.
    pub(crate) async fn read(&self, interruption: &Interruption) -> Result<FromNodes, Error> {
        let (run, nodes, facts) = interruption.unless(self.prepare()).await?;
        let mut found = FromNodes::default();
        let mut errands = Vec::new();
        for node in &nodes {
            let mut miss = |why| found.sighting.miss("the files", Some(&node.name), why);
            if node.is_windows {
                miss("the pod does not run on Windows");
            } else if node.distribution.is_some_and(|it| !it.runs_our_pods()) {
                miss("the node has no host that a pod could read");
            } else if node.is_down(SystemTime::now()) {
                miss("a node that is down starts no pod, so run `kubelet-certs status` on it");
            } else {
                errands.push(Errand { node, part: Part::Kubelet });
                let distribution = facts.distribution;
                if node.is_control_plane
                    && (distribution.uses_kubeadm() || distribution == Distribution::Other)
                {
                    errands.push(Errand { node, part: Part::ControlPlane });
                } else if node.is_control_plane {
                    let why = "only kubeadm's are read";
                    found.sighting.miss("the control plane's files", Some(&node.name), why);
                }
            }
        }

        let assignments = Vec::from_iter(errands.iter().map(|it| it.assignment(&facts)));
        let mut unread = Vec::new();
        for (errand, answer) in errands.iter().zip(run.ask(&assignments, interruption).await?) {
            let name = &errand.node.name;
            match answer
                .and_then(|it| NodeReport::parse(&it, name, errand.part).ok_or_else(no_report))
            {
                Ok(report) => take_in(&mut found, errand, report),
                Err(why) => {
                    found.sighting.miss("the files", Some(name), why);
                    unread.push(name);
                }
            }
        }
        unread.dedup();
        found.sighting.unseen.dedup();
        Ok(FromNodes { unread: unread.len(), ..found })
    }

    async fn prepare(&self) -> Result<(Run, Vec<Node>, Facts), Error> {
        let client = Client { api: self.api.clone(), patience: Duration::from_secs(5) };
        let selection = Selection::<NodeObject>::new(NODES).labels(self.selector);
        let is_wanted = |node: &Node| self.nodes.is_empty() || self.nodes.contains(&node.name);
        let nodes = client.list(&selection, |it| Some(Node::from(it)).filter(is_wanted));
        let (nodes, facts, image) = tokio::join!(nodes, read_facts(self.api), self.image(&client));
        Ok((Run::begin(&client, image).await?, nodes?, facts))
    }

    async fn image(&self, client: &Client) -> Image {
        let (approver, journal) =
            tokio::join!(read_approver(client), objects::read_journal(client));
        let approver = approver.ok().and_then(|(approver, _)| approver);
        self.image.clone().completed(approver.as_ref(), &journal.unwrap_or_default())
    }
}

impl Errand<'_> {
    fn assignment(&self, facts: &Facts) -> Assignment {
        let Self { node, part } = *self;
        let kubelet = node.endpoint(&[InternalIP, ExternalIP]).map(|it| (it.host, it.port));
        let task = Task { node: node.name.clone(), work: Work::Read(Reading { part, kubelet }) };
        Assignment::new(task, self.access(facts), PATIENCE)
    }

    /// A runtime creates a folder that is mounted and missing, so these have to be sure ones.
    fn access(&self, facts: &Facts) -> Access {
        let kubeadm = facts.kubeadm_config.as_ref().ok().and_then(Option::as_ref);
        let own = match self.part {
            Part::ControlPlane => &[kubeadm.map_or(CERTIFICATES_DIR, |it| it.certificates_dir())],
            Part::Kubelet => self.node.distribution.unwrap_or(facts.distribution).files().folders,
        };
        let own = own.iter().map(PathBuf::from);
        Access {
            reads: own
                .filter(|it| it.is_absolute() && !it.starts_with("/etc"))
                .chain(["/etc".into()])
                .collect(),
            capabilities: [Capability::DacOverride].into(),
            ..Access::default()
        }
    }
}

impl Run {
    async fn begin(client: &Client, image: Image) -> Result<Self, Error> {
        if !image.is_given {
            image.check_release()?;
        }
        let run = Self { client: client.with_patience(Duration::from_secs(5)), image };
        run.remove(run.abandoned().await?).await?;
        Ok(run)
    }

    /// An answer for each. Its pods are gone when it returns, also after a signal.
    async fn ask(
        &self,
        assignments: &[Assignment],
        interruption: &Interruption,
    ) -> Result<Vec<Answer>, Error> {
        let mut all = Vec::new();
        for batch in assignments.chunks(PODS_AT_ONCE) {
            let began = clock::to_unix(SystemTime::now()).as_secs();
            let id = format!("{began}-{:08x}", fastrand::u32(..));
            let answers = interruption.unless(self.send(batch, &id)).await;
            let removed = self.remove((0..batch.len()).map(|index| pod_name(&id, index))).await;
            // Whoever may not make pods may not remove them either, and has left none.
            all.extend(answers.and_then(|answers| removed.map(|()| answers))?);
        }
        Ok(all)
    }

    async fn send(&self, batch: &[Assignment], id: &str) -> Result<Vec<Answer>, Error> {
        let pods = batch.iter().enumerate().map(|(index, it)| self.pod(it, id, index));
        let create = async |pod: Pod| self.client.create::<IgnoredAny>(PODS, &pod).await;
        let created =
            stream::iter(pods).map(create).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await;
        if let Some(error) = created.into_iter().find_map(Result::err) {
            return Err(refusal(error));
        }

        let ours = Selection::<OwnPod>::new(PODS).labels(Some(&format!("{RUN_LABEL}={id}")));
        let mut ended = HashMap::new();
        let deadline = Instant::now() + PATIENCE;
        while ended.len() < batch.len() && Instant::now() < deadline {
            sleep(POLL * (1 + batch.len() as u32 / 50)).await;
            // A node can make a mirror pod with our label, but not under the name of one of ours.
            let state = |pod: OwnPod| (!pod.is_static).then_some((pod.name, pod.progress));
            let mut states = HashMap::<_, _>::from_iter(self.client.list(&ours, state).await?);
            for index in 0..batch.len() {
                let answer = answer(states.remove(&pod_name(id, index)));
                ended.extend(answer.map(|answer| (index, answer)));
            }
        }
        let late = || Err(format!("its pod did not end in {}s", PATIENCE.as_secs()));
        Ok((0..batch.len()).map(|index| ended.remove(&index).unwrap_or_else(late)).collect())
    }

    fn pod(&self, assignment: &Assignment, id: &str, index: usize) -> Pod {
        let mut pod = pod::spec(assignment, &self.image);
        pod.metadata.name = Some(pod_name(id, index));
        let labels = [("app.kubernetes.io/component", COMPONENT), (RUN_LABEL, id)];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned()));
        pod.metadata.labels.get_or_insert_default().extend(labels);
        pod.spec.get_or_insert_default().active_deadline_seconds =
            ABANDONED.as_secs().try_into().ok();
        pod
    }

    async fn abandoned(&self) -> Result<Vec<String>, Error> {
        let is_abandoned = |pod: &OwnPod| {
            let began = pod.name.split('-').nth(3).and_then(|seconds| seconds.parse().ok());
            let is_old =
                |began| clock::between(clock::from_unix(began), SystemTime::now()) > ABANDONED;
            !pod.is_static && pod.name.starts_with(NAME_START) && began.is_some_and(is_old)
        };
        let readers = Selection::<OwnPod>::new(PODS).labels(Some(&own_selector(COMPONENT)));
        let names = self.client.list(&readers, |pod| is_abandoned(&pod).then_some(pod.name));
        Ok(names.await?)
    }

    /// They write nothing, so they need no time to end.
    async fn remove(&self, names: impl IntoIterator<Item = String>) -> Result<(), Error> {
        let delete = async |name: String| {
            self.client.delete_with_grace(&format!("{PODS}/{name}"), Some(0)).await
        };
        let deleted =
            stream::iter(names).map(delete).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await;
        let Some(error) = deleted.into_iter().find_map(Result::err) else { return Ok(()) };
        let selector = own_selector(COMPONENT);
        Err(Error::from(error)
            .about(format!("pods with the labels {selector} may be left in kube-system")))
    }
}

const NAME_START: &str = "kubelet-certs-reader-";

fn pod_name(id: &str, index: usize) -> String {
    format!("{NAME_START}{id}-{index}")
}

/// `None` while the pod is at work.
fn answer(progress: Option<Progress>) -> Option<Answer> {
    Some(match progress {
        None => Err("its pod was deleted".to_owned()),
        Some(Progress::Succeeded(message)) => Ok(message),
        Some(Progress::Crashed(words)) => {
            Err(format!("its pod has failed ({words}); give --image an image of {RELEASE}"))
        }
        Some(Progress::Unstartable(why)) => Err(why),
        Some(Progress::Pending | Progress::Running) => return None,
    })
}

fn no_report() -> String {
    format!("its pod left no report; give --image an image of {RELEASE}")
}

fn take_in(found: &mut FromNodes, Errand { node, part }: &Errand<'_>, mut report: NodeReport) {
    let is_copy = |it: &mut Record| {
        *part == Part::Kubelet && it.role == Role::Ca && it.remark != Some(Remark::OtherAuthority)
    };
    found.kubelets_authorities.extend(report.sighting.records.extract_if(.., is_copy));
    found.sighting.extend(report.sighting);
    found.served.extend(report.served.map(|served| (node.name.clone(), served)));
}

fn refusal(error: ApiError) -> Error {
    let ApiError::Refused { code: 400 | 403 | 422 | 500, message, .. } = &error else {
        return error.into();
    };
    let cure = admission_cure(message);
    Error::new(
        ErrorKind::Io,
        format!("the cluster refuses the pod that reads a node: {error}; {cure}"),
    )
}
