//! `renew` from a laptop.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use super::{OLD_KEYS, Renew};
use crate::cli::change::engine::{Engine, Options, Readers};
use crate::cli::change::plans::{self, Due, Wish};
use crate::cli::commands::plan::{Terminal, Wording, bounded, say};
use crate::cli::commands::report::Page;
use crate::cli::diagnosis::Cure;
use crate::cli::output;
use crate::cli::signals::Interruption;
use crate::cli::survey::{Chosen, read_facts};
use crate::cli::view::{NodeView, Remark, Role, Serving, View};
use crate::cluster::Api;
use crate::{Error, clock, text};

/// The caller hears of their own certificate at least this long before its end.
const NOTICE: Duration = Duration::from_hours(30 * 24);
const APPROVAL: &str =
    "A kubelet whose request is not approved in time keeps the certificates that it has";

impl Renew {
    pub(super) async fn run_in_cluster(
        self,
        interruption: &Interruption,
    ) -> Result<ExitCode, Error> {
        let mut wish = Wish { roles: self.roles(), due: None };
        let chosen = match self.selector {
            Some(selector) => Chosen::Labelled(selector),
            None if self.all => Chosen::All,
            None => Chosen::Named(self.nodes),
        };
        let (api, options, scope) = self.plan.into_parts(chosen);
        let terminal = Terminal::new(Wording {
            left_alone: |node| match node.node.foreign_kind() {
                _ if node.node.is_windows => Some("Windows, where the pod does not run"),
                kind => kind,
            },
            partly_left_alone: if wish.roles.contains(&Role::KubeletServing) {
                own_serving
            } else {
                |_| None
            },
            kubelet_cost: Some(APPROVAL),
        });
        let run = async {
            interruption.unless(refuse_other_platforms(&api)).await?;
            let engine = interruption.unless(Engine::open(&api, &options, &terminal)).await?;
            if let Some(within) = self.expiring_within {
                wish.due = Some(
                    read_due(&api, &options, engine.view(), &wish, within, interruption).await?,
                );
            }
            let outcome = engine.run(&plans::renew(scope, wish), interruption).await;

            let has_new_admin_conf = self.control_plane && terminal.has_renewed();
            let notice = self.expiring_within.unwrap_or_default().max(NOTICE);
            let closing = [
                terminal.has_renewed().then(|| OLD_KEYS.to_owned()),
                own_kubeconfig(&api, notice, has_new_admin_conf),
            ];
            let mut page = Page::for_terminal();
            for words in closing.into_iter().flatten() {
                page.verbatim("\n");
                page.say(&words);
            }
            outcome.and(output::print(&page.into_text())).map(|()| ExitCode::SUCCESS)
        };
        terminal.show(interruption, run).await
    }
}

async fn refuse_other_platforms(api: &Api) -> Result<(), Error> {
    let facts = read_facts(api).await;
    let distribution = facts.distribution;
    match distribution.name() {
        Some(name) if !distribution.allows_renew() => Err(Error::invalid(format!(
            "{name} manages this cluster, so nothing was changed. For the control plane: {} For a \
             kubelet: {}",
            Cure::Renew(Role::ApiServer).text(distribution),
            Cure::RenewKubelet.text(distribution)
        ))),
        None if matches!(facts.kubeadm_config, Ok(None)) => Err(Error::invalid(
            "kubeadm does not manage this cluster, so nothing was changed; renew its certificates \
             with the tool that made them",
        )),
        _ => Ok(()),
    }
}

async fn read_due(
    api: &Api,
    options: &Options,
    view: &View,
    wish: &Wish,
    within: Duration,
    interruption: &Interruption,
) -> Result<Due, Error> {
    let is_wanted = |node: &&NodeView| wish.roles.iter().any(|role| wish.is_for(node, *role));
    let nodes = Vec::from_iter(view.nodes.iter().filter(is_wanted).map(|it| it.name().to_owned()));
    let readers = Readers { api, nodes: &nodes, selector: None, image: &options.image };
    let sighting = if nodes.is_empty() {
        Default::default()
    } else {
        readers.read(interruption).await?.sighting
    };
    let now = SystemTime::now();
    let is_wanted = |node: &str, role| view.node(node).is_some_and(|node| wish.is_for(node, role));
    let due = Due::new(sighting, within, now, is_wanted);

    let within = text::span(within);
    if due.records.is_empty() {
        return say(&format!("Nothing that was read is due within {within}.")).map(|()| due);
    }
    say(&format!("Due within {within}:"))?;
    let ends = due.records.iter().map(|it| match it.remark {
        Some(Remark::NotTakenUp(holder)) => {
            format!("{}: {} holds an older one", it.title(), holder.name())
        }
        _ => format!("{} ends at {}", it.title(), text::moment(it.not_after, now)),
    });
    bounded(ends).iter().try_for_each(|line| say(&format!("  {line}.")))?;
    say("").map(|()| due)
}

fn own_serving(node: &NodeView) -> Option<&'static str> {
    match &node.serving {
        Serving::SelfSigned => Some("the serving certificate, which is self-signed"),
        Serving::OwnFile(_) if !node.serving.needs_approver() => {
            Some("the serving certificate, which is somebody else's file")
        }
        _ => None,
    }
}

/// It is read again, since it may be the very admin.conf that has just been renewed.
fn own_kubeconfig(api: &Api, notice: Duration, has_new_admin_conf: bool) -> Option<String> {
    let credentials = api.reread().ok()?.credentials.ok().filter(|it| !it.is_from_plugin())?;
    let (own, now) = (credentials.client_pair?.certificate, SystemTime::now());
    let is_admins = own.common_name().is_some_and(|name| name.starts_with("kubernetes-"));
    let is_older = clock::between(own.not_before(), now) > Duration::from_hours(1);
    let cure = match is_admins {
        true => "If it is a copy of admin.conf, copy that again once it is renewed.",
        false => "Get a new kubeconfig from whoever gave you this one.",
    };
    let is_worth_saying = clock::between(now, own.not_after()) <= notice
        || (has_new_admin_conf && is_admins && is_older);
    is_worth_saying.then(|| {
        format!("Your own kubeconfig ends at {}. {cure}", text::moment(own.not_after(), now))
    })
}
