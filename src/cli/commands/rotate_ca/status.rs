//! `rotate-ca status`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::Args;

use super::{closing, dependents};
use crate::cli::change::engine::{Caller, Engine, Options};
use crate::cli::change::plans;
use crate::cli::commands::plan::{ImageFlags, Terminal, Wording, say};
use crate::cli::commands::report::Page;
use crate::cli::flags::ClusterFlags;
use crate::cli::output;
use crate::cli::signals::Interruption;
use crate::cli::survey::{Chosen, Extras};
use crate::cli::task::{Ca, Cas, Pem, Standing};
use crate::cli::view::{CaChange, CaStage, Fix, NodeView, View};
use crate::{Error, text};

#[derive(Args)]
pub(super) struct Status {
    #[command(flatten)]
    image: ImageFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Status {
    pub(super) async fn run(self, interruption: &Interruption) -> Result<ExitCode, Error> {
        let terminal = Terminal::new(Wording::default());
        terminal.show(interruption, self.show(&terminal, interruption)).await
    }

    async fn show(
        self,
        terminal: &Terminal,
        interruption: &Interruption,
    ) -> Result<ExitCode, Error> {
        let mut page = Page::for_terminal().about(&self.cluster);
        let source = self.cluster.source();
        let (caller, record) = interruption.unless(Caller::connect(&source, None)).await?;
        let Some(record) = record else {
            return say("No change of CA is under way.").map(|()| ExitCode::SUCCESS);
        };
        let (progress, authorities) = (record.progress, &record.authorities);
        let state = if progress.has_ended() {
            "No change of CA is under way"
        } else {
            "A change of CA is under way"
        };
        page.say(&format!("{state}: {}.", progress.describe(SystemTime::now())));
        for (ca, certificate) in
            Ca::BOTH.into_iter().filter_map(|it| Some((it, authorities.get(it)?)))
        {
            let (subject, hash) =
                (text::quoted(certificate.subject()), Pem(certificate.clone()).hash());
            let end = text::time(certificate.not_after());
            page.say(&format!(
                "The {} CA is {subject}, until {end}, with the hash {hash}.",
                ca.as_str()
            ));
        }
        if !record.given_up.is_empty() {
            closing::way_back(&record, "ca.crt from the ConfigMap kube-root-ca.crt", &mut page);
        }
        let Some(next) = progress.next() else {
            return output::print(&page.into_text()).map(|()| ExitCode::SUCCESS);
        };

        let (api, options) = (caller.api(), reading_options(self.image));
        let mut engine = interruption.unless(Engine::open(&api, &options, terminal)).await?;
        let looks =
            plans::looks(engine.view(), authorities, engine.view().kubeadm_config.issuance()?);
        let unseen = engine.look(looks, interruption).await?.into_iter().collect();
        write_nodes(engine.view(), &record, &unseen, &mut page);
        let listed =
            dependents::list(&api, next, authorities, Some(&record), engine.view(), &mut page);
        interruption.unless(listed).await?;
        let mut command = format!("kubelet-certs rotate-ca {next}");
        if next >= CaStage::Finish && !caller.is_fit_for(authorities, next.goal()) {
            command += " --write-kubeconfig FILE";
        }
        let fix = Fix::new().run("This shows its plan first", command);
        fix.steps().iter().for_each(|step| page.step("Next: ", step));
        output::print(&page.into_text()).map(|()| ExitCode::SUCCESS)
    }
}

fn reading_options(image: ImageFlags) -> Options {
    Options {
        image: image.into_image(),
        chosen: Chosen::All,
        extras: Extras { ca: true, ..Extras::default() },
        batch: 1,
        timeout: Duration::ZERO,
        shows_differences: false,
        is_dry_run: true,
        is_confirmed: false,
        caller: None,
    }
}

/// Nodes that stand alike share a line.
fn write_nodes(view: &View, record: &CaChange, unseen: &BTreeMap<String, String>, page: &mut Page) {
    let mut groups = BTreeMap::<String, Vec<&str>>::new();
    for node in &view.nodes {
        let words = describe(node, record, unseen.get(node.name()));
        groups.entry(words).or_default().push(node.name());
    }
    page.section();
    for (words, names) in groups {
        page.hang("  ", &text::printable(&format!("{}: {words}.", text::list(names))));
    }
}

fn describe(node: &NodeView, record: &CaChange, failure: Option<&String>) -> String {
    let standings = node.components().map(|it| node.standing(it)).collect::<Option<Vec<_>>>();
    let Some(standings) = standings else {
        let why = match node.components().find_map(|it| node.obstacle(it)) {
            _ if node.is_down => "it is down",
            _ if node.node.foreign_kind().is_some() => "the pod does not run there",
            obstacle => obstacle
                .or(failure.map(String::as_str))
                .unwrap_or("its files are in unusual places"),
        };
        let last =
            record.prepared.contains(&node.node.uid).then_some("; it has trusted both CAs before");
        return format!("not seen, since {why}{}", last.unwrap_or_default());
    };
    let any =
        |part: fn(&Standing) -> Cas| standings.iter().fold(Cas::NONE, |all, it| all | part(it));
    let trusted = standings.iter().fold(Cas::BOTH, |all, it| all & it.trusted);
    let trusts = match trusted == any(|it| it.known) {
        true => format!("trusts {}", trusted.as_str()),
        false => "has files or programs that differ in the CAs that they trust".to_owned(),
    };
    let needed = if record.has_switched { any(|it| it.needed) } else { Ca::Old.into() };
    format!(
        "{trusts}, and {} certificates from {}",
        if needed == Cas::BOTH { "may have" } else { "has" },
        needed.as_str()
    )
}
