//! A cluster that takes steps by its own rules, and shares no code with the forecast.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::cli::change::engine::{Action, Condition, Journal, Next, Note, Plan, Step};
use crate::cli::task::{Component, Outcome};
use crate::cli::view::{
    Addon, ApiServer, INSTALLED_RELEASE, Installed, Node, NodeView, ScraperOutcome, Serving,
    Template, Tried, View, Workloads,
};

#[derive(Clone, Debug)]
pub(super) struct World {
    pub(super) view: View,
    pub(super) journal: Journal,
    /// By name.
    pub(super) verifying_scrapers: BTreeSet<String>,
}

/// The writes that one step makes. A run can be killed after any of them.
enum Write {
    Before,
    Begin,
    Node(usize),
    End(usize),
    Object,
    After,
    Catchup,
}

impl World {
    /// Two control-plane nodes and four workers, as kubeadm leaves them.
    pub(super) fn new() -> Self {
        let node = |name: &str| {
            let is_control_plane = name.starts_with("cp");
            let (name, uid) = (name.to_owned(), format!("uid of {name}"));
            NodeView {
                node: Node { name, uid, is_control_plane, ..Node::default() },
                is_selected: true,
                serving: Serving::SelfSigned,
                api_server: is_control_plane.then(|| api_server(&Value::Null, true)),
                ..NodeView::default()
            }
        };
        let kubelet_config = "kind: KubeletConfiguration\n".to_owned();
        let signs = ["--root-ca-file=/ca.crt", "--cluster-signing-cert-file=/ca.crt"];
        let view = View {
            nodes: ["cp1", "cp2", "w1", "w2", "w3", "w4"].map(node).into(),
            approver: None,
            monitor: None,
            scrapers: Vec::new(),
            tried_scrapers: Vec::new(),
            inventory: None,
            kubelet_config: Template::new(Component::Kubelet, kubelet_config).unwrap(),
            kubeadm_config: kubeadm_config("apiServer: {}"),
            controller_managers: vec![signs.into_iter().collect()],
            authority: "PEM".into(),
            budgets: BTreeMap::new(),
            unvouched: Default::default(),
            ca: Default::default(),
        };
        Self { view, journal: Journal::default(), verifying_scrapers: BTreeSet::new() }
    }

    pub(super) fn node(&mut self, name: &str) -> &mut NodeView {
        self.view.node_mut(name).unwrap()
    }

    pub(super) fn set_api_server(&mut self, node: &str, file: Option<&str>, is_ready: bool) {
        self.node(node).api_server = Some(api_server(&json!(file), is_ready));
    }

    pub(super) fn set_template(&mut self, component: Component, value: Value) {
        *self.view.template_mut(component) =
            self.view.template(component).with_value(&value).unwrap();
    }

    pub(super) fn set_kubeadm_config(&mut self, line: &str) {
        self.view.kubeadm_config = kubeadm_config(line);
    }

    /// A Deployment that passes `--kubelet-insecure-tls`.
    pub(super) fn add_scraper(&mut self, namespace: &str, name: &str, labels: Value) {
        let deployment = json!({
            "metadata": {"namespace": namespace, "name": name, "labels": labels},
            "spec": {"template": {"spec": {"containers": [{"args": ["--kubelet-insecure-tls"]}]}}},
        });
        let mut workloads = Workloads::default();
        workloads.add("deployment", serde_json::from_value(deployment).unwrap());
        self.view.scrapers.extend(workloads.scrapers);
    }

    /// Every setting that a plan may change.
    pub(super) fn settings(&self) -> String {
        let node = |it: &NodeView| format!("{:?} {}", it.serving, it.has_verifying_api_server());
        let nodes = self.view.nodes.iter().map(node).collect::<Vec<_>>();
        let templates = [&self.view.kubelet_config.value, &self.view.kubeadm_config.value];
        let addons = [&self.view.approver, &self.view.monitor].map(Option::is_some);
        format!("{nodes:?} {templates:?} {addons:?} {:?}", self.verifying_scrapers)
    }

    /// Takes steps until the plan has none, and returns them.
    pub(super) fn run(&mut self, plan: &Plan) -> Vec<Step> {
        self.run_for(plan, usize::MAX).unwrap()
    }

    /// The same, unless it is killed after this many writes.
    pub(super) fn run_for(&mut self, plan: &Plan, mut writes: usize) -> Option<Vec<Step>> {
        let mut steps = Vec::new();
        self.view.tried_scrapers.clear();
        while let Next::Do(step) = plan.next(&self.view, &self.journal) {
            let nodes = 0..step.changes().len();
            let on_nodes = nodes.clone().map(Write::Node).chain(nodes.map(Write::End));
            let last = [Write::Object, Write::After, Write::Catchup];
            for write in [Write::Before, Write::Begin].into_iter().chain(on_nodes).chain(last) {
                writes = writes.checked_sub(1)?;
                self.write(&step, write);
            }
            steps.push(step);
            assert!(steps.len() < 100, "the plan does not end");
        }
        Some(steps)
    }

    fn write(&mut self, step: &Step, write: Write) {
        let Self { view, journal, verifying_scrapers } = self;
        match (write, &step.action) {
            (Write::Before, _) => step.before.iter().for_each(|note| journal.note(note, view)),
            (Write::After, _) => step.after.iter().for_each(|note| journal.note(note, view)),
            (Write::Begin, _) => {
                step.changes().iter().for_each(|(node, it)| journal.begin(node, it))
            }
            (Write::End(index), _) if step.changes()[index].1.renewal().is_some() => {}
            (Write::End(index), _) => {
                let (node, change) = &step.changes()[index];
                journal.end(node, change, &Outcome::Changed { previous: vec![Value::Null] });
            }
            (Write::Node(index), _) => {
                let (node, change) = &step.changes()[index];
                if change.renewal().is_some() {
                    return self.node(node).renewals.push((change.component(), Tried::Renewed));
                }
                let (node, value) = (self.node(node), &change.edits[0].value);
                match change.component() {
                    Component::Kubelet if *value == true => node.serving = Serving::Bootstrap,
                    Component::Kubelet => node.serving = Serving::SelfSigned,
                    Component::ApiServer => node.api_server = Some(api_server(value, true)),
                }
            }
            (Write::Object, Action::EditTemplate(it, value)) => {
                self.set_template(*it, value.clone())
            }
            (Write::Object, Action::Install(manifests) | Action::Remove(manifests)) => {
                let deployment = &manifests.last().unwrap().0;
                let container = &deployment["spec"]["template"]["spec"]["containers"][0];
                let words =
                    serde_json::from_value::<Vec<String>>(container["args"].clone()).unwrap();
                let release = deployment["metadata"]["annotations"][INSTALLED_RELEASE].as_str();
                let installed = Installed {
                    image: container["image"].as_str().unwrap().to_owned(),
                    flags: words[1..].to_vec(),
                    release: release.map(String::from),
                    ..Installed::default()
                };
                let addon = if words[0] == "approve" { Addon::Approver } else { Addon::Monitor };
                *view.addon_mut(addon) =
                    matches!(step.action, Action::Install(_)).then_some(installed);
            }
            (Write::Object, Action::SwitchScraper(edit)) => {
                journal.note(&Note::ScraperWorks(edit.clone().into()), view);
                verifying_scrapers.insert(edit.name.clone());
                view.tried_scrapers.push((edit.clone(), ScraperOutcome::Verifies(1)));
            }
            (Write::Object, Action::RestoreScraper(edit)) => {
                verifying_scrapers.remove(&edit.name);
                journal.note(&Note::ScraperRestored(edit.clone().into()), view);
            }
            (Write::Object, _) => {}
            (Write::Catchup, _) => step.awaits.iter().for_each(|it| self.catch_up(it)),
        }
    }

    fn catch_up(&mut self, condition: &Condition) {
        match condition {
            Condition::Ready(addon) => {
                let installed = self.view.addon_mut(*addon).as_mut().unwrap();
                (installed.is_available, installed.is_rolling_out) = (true, false);
            }
            Condition::Published(..) => unreachable!("a change of CA has a world of its own"),
            Condition::Gone(addon) => assert_eq!(*self.view.addon_mut(*addon), None),
            Condition::ApiServerReady(node) => {
                self.node(node).api_server.get_or_insert_default().is_ready = true;
            }
        }
    }
}

fn kubeadm_config(line: &str) -> Template {
    let text = format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n{line}\n");
    Template::new(Component::ApiServer, text).unwrap()
}

fn api_server(file: &Value, is_ready: bool) -> Box<ApiServer> {
    let flag = file.as_str().map(|file| format!("--kubelet-certificate-authority={file}"));
    Box::new(ApiServer { is_ready, ..ApiServer::new("a", flag.into_iter().collect()) })
}
