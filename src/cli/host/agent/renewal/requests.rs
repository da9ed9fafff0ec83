//! Gets a kubelet's new certificates from its cluster, while the kubelet goes on with its old ones.

use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use tokio::time::{Instant, timeout_at};

use super::kubelet::NewPairs;
use super::kubelet_files::{Keeper, KubeletFiles};
use crate::certificate::{Pair, Profile, parse_bundle};
use crate::cli::diagnosis::Verdict;
use crate::cli::host::agent::program::within;
use crate::cli::host::process::Process;
use crate::cli::task::Renewal;
use crate::cli::view::{Handshake, Probed, Role};
use crate::cluster::{Api, CsrSigner, Source};
use crate::store::FolderReader;
use crate::{Certificate, Error, FeatureGates, Manager, Reason, Status, Task, crypto, text};

/// How long one question to the API server may go unanswered.
const CALL: Duration = Duration::from_secs(15);

/// `host` is where the API server dials the kubelet, and `authority` is the cluster's CA.
pub(super) async fn ask(
    files: &KubeletFiles<'_>,
    wanted: &Renewal,
    host: &str,
    authority: &str,
    timeout: Duration,
) -> Result<NewPairs, String> {
    let deadline = Instant::now() + timeout;
    let source = log_in(files).await?;
    let mut new = NewPairs::default();
    if files.is_client_due {
        let signer = CsrSigner(Api::new(source.clone(), crypto::provider()));
        let built = Manager::builder(&files.node).build_client(signer);
        let pair = answer(Role::KubeletClient, built, deadline).await?;
        check_end(Role::KubeletClient, &pair.certificate, wanted)?;
        if !is_accepted(files, &pair).await? {
            return Err("the API server does not accept the new client certificate (401), so its \
                        --client-ca-file may lack the signer's CA"
                .to_owned());
        }
        new.client = Some(pair);
    }
    match &files.serving {
        Some(Keeper::Kubelet) => {
            let gate =
                files.kubelet.configuration().and_then(|it| it.feature_gate("AllowDNSOnlyNodeCSR"));
            let gates = FeatureGates { allow_dns_only_node_csr: gate.unwrap_or(false) };
            let built = Manager::builder(&files.node).feature_gates(gates).for_cluster(source);
            let pair =
                answer(Role::KubeletServing, built.map(|(it, _)| it.into()), deadline).await?;
            check_end(Role::KubeletServing, &pair.certificate, wanted)?;
            check_issuer(files, &pair.certificate, host, authority)?;
            new.serving = Some(pair);
        }
        Some(Keeper::Run(Some(process))) => {
            let stored = have_run_renew(files, process, deadline).await?;
            check_end(Role::KubeletServing, &stored, wanted)?;
            new.stored_serving = Some(stored);
        }
        Some(Keeper::Run(None)) | None => {}
    }
    Ok(new)
}

/// With the first of the node's pairs that the API server accepts.
async fn log_in(files: &KubeletFiles<'_>) -> Result<Source, String> {
    for pair in files.clients() {
        if is_accepted(files, &pair).await? {
            return files.kubeconfig.source(&files.host.root, &pair).map_err(|it| it.to_string());
        }
    }
    Err("the API server accepts none of the node's client certificates; run `kubelet-certs \
         bootstrap` on the node"
        .to_owned())
}

async fn is_accepted(files: &KubeletFiles<'_>, pair: &Pair) -> Result<bool, String> {
    let source = files.kubeconfig.source(&files.host.root, pair).map_err(|it| it.to_string())?;
    let api = Api::new(source, crypto::provider());
    let ask = async || match tokio::time::timeout(CALL, api.accepts_node(&files.node)).await {
        Ok(answer) => answer.map_err(|error| Error::from(error).to_string()),
        Err(_) => Err("the API server does not answer the node; check the network".to_owned()),
    };
    within(CALL, ask).await
}

/// Runs a manager that has no folder, until it has a pair or cannot get one.
async fn answer(
    role: Role,
    built: Result<(Manager, Task), Error>,
    deadline: Instant,
) -> Result<Pair, String> {
    let (manager, task) = built.map_err(|error| error.to_string())?;
    // An API server that is away may come back.
    let has_failed =
        |it: &Status| it.reason().is_failure() && it.reason() != Reason::ApiUnreachable;
    tokio::select! {
        _ = timeout_at(deadline, manager.wait_for(|it| it.is_ready() || has_failed(it))) => {}
        () = task => {}
    }
    let mut condition = manager.status().condition;
    if let Some(new) = manager.key_and_chain().filter(|_| manager.status().is_ready()) {
        let pem = zeroize::Zeroizing::new([&new.certificate().to_pem(), new.key_pem()].concat());
        return Pair::from_pem(&pem, &crypto::provider()).map_err(|error| error.to_string());
    }
    // A manager's own cures count on its going on, and this one's key is gone with it.
    match condition.reason {
        Reason::Denied | Reason::SigningFailed => {
            condition.cure = Some("Correct what it objects to")
        }
        Reason::AwaitingApproval if role == Role::KubeletServing => {
            condition.cure =
                Some("Have an approver running meanwhile. `renew --only client` needs none");
        }
        _ => {}
    }
    Err(format!("it got no new {role}. {}", condition.to_string().trim_end_matches('.')))
}

/// `run` gets its new pair before it stores it, and keeps the old one if it gets none.
async fn have_run_renew(
    files: &KubeletFiles<'_>,
    run: &Process,
    deadline: Instant,
) -> Result<Certificate, String> {
    let provider = &crypto::provider();
    let folder = FolderReader { path: &files.folder.path, profile: Profile::SERVING, provider };
    let stored = || folder.current().ok().map(|pair| pair.certificate);
    let refusal = || folder.refusal().map(|it| (it.count, it.condition.message));
    let (old, earlier_refusal) = (stored(), refusal());
    run.signal(Signal::USR1)
        .map_err(|error| format!("cannot signal `kubelet-certs run`: {error}"))?;
    let has_ended = async || {
        match (stored(), refusal()) {
        (Some(new), _) if Some(&new) != old.as_ref() && !new.is_placeholder() => Ok(Ok(new)),
        (_, Some(refused)) if Some(&refused) != earlier_refusal.as_ref() => {
            Ok(Err(format!("`kubelet-certs run` got no new certificate: {}", refused.1)))
        }
        _ => Err("`kubelet-certs run` has no new certificate yet, and goes on asking; see `kubectl get csr`".to_owned()),
    }
    };
    within(deadline.saturating_duration_since(Instant::now()), has_ended).await?
}

fn check_end(role: Role, new: &Certificate, wanted: &Renewal) -> Result<(), String> {
    if !wanted.is_too_soon(new.not_after()) {
        return Ok(());
    }
    Err(format!(
        "the signer ends a new {role} at {}, so that would be due too; give --expiring-within less",
        text::moment(new.not_after(), SystemTime::now())
    ))
}

/// Whoever verifies the old certificate has to verify the new one.
fn check_issuer(
    files: &KubeletFiles<'_>,
    new: &Certificate,
    host: &str,
    authority: &str,
) -> Result<(), String> {
    let old = files.current(Profile::SERVING).map(|pair| pair.certificate);
    if old.is_some_and(|old| {
        old.issuer_id() == new.issuer_id() && (new.covers(host) || !old.covers(host))
    }) {
        return Ok(());
    }
    let trust = parse_bundle(authority).map_err(|it| it.about("the cluster's CA").to_string())?;
    let handshake = Handshake::from(Probed::Served(new.clone()));
    match Verdict::of_handshake(handshake, host, &trust, SystemTime::now()) {
        verdict if verdict.is_ready() => Ok(()),
        verdict => {
            Err(format!("the new serving certificate would not verify: {}", verdict.message))
        }
    }
}
