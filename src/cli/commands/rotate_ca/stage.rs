//! Runs one stage: finds a way in, looks at the cluster, and hands the plan to the engine.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use super::closing::{self, BundleFile};
use super::dependents;
use super::flags::StageFlags;
use crate::certificate::Pair;
use crate::cli::change::engine::{Caller, Engine};
use crate::cli::change::plans::{self, CaWish, HandOver};
use crate::cli::commands::plan::{Terminal, Wording, say};
use crate::cli::commands::report::Page;
use crate::cli::output;
use crate::cli::signals::Interruption;
use crate::cli::survey::{Chosen, read_facts};
use crate::cli::task::{Authorities, Ca, Pem, members};
use crate::cli::view::{CaChange, CaStage, View};
use crate::cluster::{Api, Source};
use crate::{Error, text};

pub(super) async fn run(
    stage: CaStage,
    flags: StageFlags,
    given: Option<Pair>,
    interruption: &Interruption,
) -> Result<ExitCode, Error> {
    let terminal = Terminal::new(Wording {
        left_alone: |node| node.node.foreign_kind(),
        ..Wording::default()
    });
    terminal.show(interruption, carry_out(stage, flags, given, &terminal, interruption)).await
}

async fn carry_out(
    stage: CaStage,
    flags: StageFlags,
    given: Option<Pair>,
    terminal: &Terminal,
    interruption: &Interruption,
) -> Result<ExitCode, Error> {
    let StageFlags { write_kubeconfig, write_bundle, give_up, plan } = flags;
    let mut page = Page::for_terminal().about(&plan.cluster);
    let source = plan.cluster.clone().source();
    let (_, mut options, scope) = plan.into_parts(Chosen::AllBut(give_up.clone()));
    let (caller, record) = interruption.unless(connect(stage, &source, write_kubeconfig)).await?;
    let api = caller.api();
    options.extras.ca = true;
    let caller = &Rc::new(caller);
    options.caller = Some(caller.clone());

    interruption.unless(refuse_other_platforms(&api)).await?;
    plans::check_order(stage, record.as_ref()).map_err(|it| it.about("nothing was changed"))?;
    let mut engine = interruption.unless(Engine::open(&api, &options, terminal)).await?;
    let under_way = record.as_ref().filter(|it| it.is_open_to(stage));
    let mut own_cas = members(&engine.view().authority);
    if let Some(CaChange { authorities, .. }) = &record {
        own_cas.extend(Ca::BOTH.into_iter().filter_map(|ca| authorities.get(ca).cloned()));
    }
    let bundle_file = BundleFile::check(write_bundle, &own_cas, caller.file())?;
    if under_way.is_none() && stage != CaStage::Prepare {
        let Some(record) = record.filter(|_| !options.is_dry_run) else {
            return say("No change of CA is under way.").map(|()| ExitCode::SUCCESS);
        };
        say("There is nothing to change.")?;
        return closing::close(&record, caller, &bundle_file, page).map(|()| ExitCode::SUCCESS);
    }

    let authorities = authorities(under_way, engine.view(), given.as_ref())?;
    let hand_over = plan_hand_over(stage, caller, &authorities, &api).await?;
    let issuance = engine.view().kubeadm_config.issuance()?;
    engine.look(plans::looks(engine.view(), &authorities, issuance), interruption).await?;
    let mut before = page.clone();
    // `prepare` ends with the same list, which is enough when it is run again.
    if stage != CaStage::Prepare || under_way.is_none() {
        let listed =
            dependents::list(&api, stage, &authorities, under_way, engine.view(), &mut before);
        interruption.unless(listed).await?;
    }
    if stage == CaStage::Finish && options.is_dry_run {
        interruption
            .unless(dependents::list_new_issues(&api, &authorities, engine.view(), &mut before))
            .await?;
    }
    closing::given_up(&give_up, &mut before);
    output::print(&before.into_text())?;

    let plan = plans::rotate_ca(scope, CaWish { stage, authorities, given, hand_over });
    let ended = engine.run(&plan, interruption).await?;
    let Some((view, Some(record))) = ended.map(|(view, journal)| (view, journal.ca_change)) else {
        return Ok(ExitCode::SUCCESS);
    };
    if stage == CaStage::Prepare {
        let (next, authorities) = (CaStage::Switch, &record.authorities);
        let listed = dependents::list(&api, next, authorities, Some(&record), &view, &mut page);
        interruption.unless(listed).await?;
    }
    // Only now can the old key ask for no more.
    if stage == CaStage::Finish {
        interruption
            .unless(dependents::list_new_issues(&api, &record.authorities, &view, &mut page))
            .await?;
    }
    closing::close(&record, caller, &bundle_file, page).map(|()| ExitCode::SUCCESS)
}

/// With no file named, the caller's next kubeconfig goes beside the present one, if one is needed.
async fn connect(
    stage: CaStage,
    source: &Source,
    file: Option<PathBuf>,
) -> Result<(Caller, Option<CaChange>), Error> {
    if file.is_some() || !matches!(stage, CaStage::Switch | CaStage::Abort) {
        return Caller::connect(source, file.as_deref()).await;
    }
    let beside = beside(source);
    match Caller::connect(source, None).await {
        Ok((caller, Some(record)))
            if !record.progress.has_ended()
                && caller.has_certificate_from(&record.authorities, stage.goal().other()) =>
        {
            Caller::connect(source, beside.as_deref()).await
        }
        Err(error) if beside.as_deref().is_some_and(Path::exists) => {
            Caller::connect(source, beside.as_deref()).await.map_err(|_| error)
        }
        outcome => outcome,
    }
}

fn beside(source: &Source) -> Option<PathBuf> {
    const ENDING: &str = "rotate-ca";
    let Source::Files(paths, _) = source else { return None };
    let first = paths.iter().find(|path| path.exists())?;
    let is_ours = first.extension().is_some_and(|it| it == ENDING);
    Some(if is_ours { first.clone() } else { first.with_added_extension(ENDING) })
}

async fn refuse_other_platforms(api: &Api) -> Result<(), Error> {
    let facts = read_facts(api).await;
    let manager = match facts.distribution.name() {
        Some(name) if !facts.distribution.allows_enable() => format!("{name} manages this cluster"),
        None if matches!(facts.kubeadm_config, Ok(None)) => {
            "kubeadm does not manage this cluster".to_owned()
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!(
        "{manager}, so nothing was changed. The tool that made the cluster may keep a copy of the \
         CA, and would put it back or give it to new nodes; change the CA with that tool"
    )))
}

/// Those of the change that is under way, or else of one that begins now.
fn authorities(
    under_way: Option<&CaChange>,
    view: &View,
    given: Option<&Pair>,
) -> Result<Authorities, Error> {
    let new = given.map(|it| Pem(it.certificate.clone()));
    if let Some(CaChange { authorities, .. }) = under_way {
        if new.is_some() && new != authorities.new {
            return Err(Error::invalid(
                "a change to another CA is under way; run this without --ca-cert, or `abort` first",
            ));
        }
        return Ok(authorities.clone());
    }
    let published = members(&view.authority);
    let [old] = published.as_slice() else {
        return Err(Error::invalid(format!(
            "the ConfigMap kube-system/kube-root-ca.crt has {} CAs, and has to have one; if you are \
             changing the CA by hand, finish that first",
            published.len()
        )));
    };
    let authorities = Authorities { old: Pem(old.clone()), new };
    if authorities.new.as_ref().is_some_and(|it| it.0.public_key() == old.public_key()) {
        return Err(Error::invalid(
            "--ca-key is the key of the cluster's present CA; give a new one",
        ));
    }
    Ok(authorities)
}

/// Refuses a stage that would leave the caller with no way in.
async fn plan_hand_over(
    stage: CaStage,
    caller: &Caller,
    authorities: &Authorities,
    api: &Api,
) -> Result<Option<HandOver>, Error> {
    let (goal, other) = (stage.goal(), stage.goal().other().as_str());
    let drops = stage >= CaStage::Finish;
    let credentials = &api.connection().await?.credentials;
    let plugins = credentials.client_pair.as_ref().filter(|_| credentials.is_from_plugin());
    if drops && plugins.is_some_and(|it| authorities.behind(&it.certificate).has(goal.other())) {
        return Err(Error::invalid(format!(
            "your kubeconfig's plugin gives you a certificate from the {other} CA, so you would be \
             locked out; have it use the {} one first",
            goal.as_str()
        )));
    }
    if stage == CaStage::Prepare
        || caller.is_fit_for(authorities, goal)
        || caller.resume(authorities, goal)
    {
        return Ok(None);
    }
    match caller.file() {
        Some(file) => {
            let file = text::printable(&file.to_string_lossy());
            Ok(Some(HandOver { file, request: caller.ask_for(authorities, goal)? }))
        }
        None if drops => Err(Error::invalid(format!(
            "your own kubeconfig still needs the {other} CA, so you would be locked out; use the one \
             that the last stage wrote, or pass --write-kubeconfig FILE"
        ))),
        None => Ok(None),
    }
}
