//! Lists what holds a CA besides the nodes, with the command for each.

use std::collections::HashMap;
use std::time::Duration;

use crate::certificate::Profile;
use crate::cli::client::Client;
use crate::cli::commands::report::Page;
use crate::cli::survey::{Dependent, Dependents, Found, Issue, read_dependents, read_issued};
use crate::cli::task::{Authorities, Ca};
use crate::cli::view::{CaChange, CaStage, Unread, View};
use crate::cluster::Api;
use crate::{Error, node, text};

/// What `stage` would break, or leave behind.
pub(super) async fn list(
    api: &Api,
    stage: CaStage,
    authorities: &Authorities,
    record: Option<&CaChange>,
    view: &View,
    page: &mut Page,
) -> Result<(), Error> {
    let client = client(api);
    let (ca, changed_at) = (stage.goal().other(), record.map(|it| it.progress.since));
    // A controller manager that lacks the bundle may have taken it from the pods again.
    let is_published = authorities.among(&view.authority).has(Ca::New);
    let prepared_at = record.and_then(|it| it.prepared_at).filter(|_| is_published);
    let (found, issued) = tokio::join!(
        read_dependents(&client, authorities, ca, prepared_at, changed_at),
        read_issued(&client, authorities, ca),
    );
    write_dependents(&found, &issued, stage, view, page);
    Ok(())
}

fn client(api: &Api) -> Client {
    Client { api: api.clone(), patience: Duration::from_secs(30) }
}

fn write_dependents(
    found: &Dependents,
    issued: &Result<Vec<Issue>, Unread>,
    stage: CaStage,
    view: &View,
    page: &mut Page,
) {
    let (goal, other) = (stage.goal().as_str(), stage.goal().other().as_str());
    let others = Vec::from_iter(issued.iter().flatten().filter(|it| !is_a_nodes_own(it, view)));
    let has_any = !found.is_empty() || !others.is_empty() || issued.is_err();
    page.section().say(&match stage {
        _ if !has_any => {
            format!("Besides the nodes, nothing in the cluster was seen to need the {other} CA.")
        }
        CaStage::Prepare => {
            "This stage breaks nothing. Before the next ones, see to what else holds the old CA:"
                .to_owned()
        }
        _ => format!(
            "What else holds the {other} CA, and breaks unless you see to it before `{stage}`:"
        ),
    });
    let pods = match stage {
        CaStage::Prepare => {
            "Pods that read the CA when they started. After this stage, restart those that talk to the API server or to kubelets"
        }
        _ => {
            "Pods that started before they had the new CA. Restart those that talk to the API server or to kubelets"
        }
    };
    // A pod that is deleted may not come back.
    let restart = |it: &Dependent| if it.kind == "pod" { "describe" } else { "rollout restart" };
    write_kind(&found.pods, pods, restart, page);
    let on_hosts = "Pods that mount a node's kubeconfig or CA, as kube-vip does. After each stage, restart \
        them one node at a time; for a static pod, run `crictl stop` on its container";
    write_kind(&found.host_pods, on_hosts, |_| "describe", page);
    let lagging = "Namespaces whose pods do not get the new CA. Delete the ConfigMap, which is then made again";
    write_kind(&found.published, lagging, |_| "delete", page);
    let bundles = format!(
        "Objects whose caBundle has the {other} CA alone. Add the {goal} one, and then renew their servers' certificates"
    );
    write_kind(&found.ca_bundles, &bundles, |_| "edit", page);
    let tokens =
        "Token Secrets. Kubernetes updates their ca.crt, but not the copies that were made of it";
    write_kind(&found.token_secrets, tokens, |_| "describe", page);
    let secrets = format!("Secrets with a certificate from the {other} CA. Have each issued again");
    write_kind(&found.tls_secrets, &secrets, |_| "describe", page);
    if !others.is_empty() {
        page.hang("  ", &format!("Certificates that the {other} CA has issued through requests. Have each issued again:"));
        write_issues(&others, page);
    }
    if let Err(unread) = issued {
        page.hang("  ", &format!("Not known: {}.", unread.about("requests")));
    }
    page.hang(
        "  ",
        &format!(
            "What cannot be seen from here: other people's kubeconfigs, a network plugin's own on \
             each host, and saved join commands with the {other} CA's hash."
        ),
    );
    page.section();
}

fn write_kind(found: &Found, heading: &str, verb: fn(&Dependent) -> &'static str, page: &mut Page) {
    if found.is_empty() {
        return;
    }
    page.hang("  ", &format!("{heading}:"));
    for dependent in &found.kept {
        let Dependent { namespace, kind, name } = dependent;
        let scope =
            if namespace.is_empty() { String::new() } else { format!(" -n {}", word(namespace)) };
        page.command(
            "    ",
            &format!("kubectl{scope} {} {}", verb(dependent), word(&format!("{kind}/{name}"))),
        );
    }
    if found.has_more {
        page.hang("    ", "There are more, which show once you have seen to these.");
    }
    found.unread.iter().for_each(|unread| page.hang("    ", &format!("Not known: {unread}.")));
}

/// Whoever has the old key can ask the new CA for a certificate that outlasts the change.
pub(super) async fn list_new_issues(
    api: &Api,
    authorities: &Authorities,
    view: &View,
    page: &mut Page,
) -> Result<(), Error> {
    let issued = &read_issued(&client(api), authorities, Ca::New).await;
    page.section().say(
        "What the new CA has issued through requests. Kubernetes forgets a request after an hour. If \
         the old key has leaked and you do not know one of these, change the CA once more:",
    );
    match issued {
        Ok(issued) => {
            // By the subject, since one person can have any number of bootstrap tokens.
            let kind = |it: &'_ Issue| {
                (
                    it.certificate.node_name().map(String::from),
                    it.certificate.allows(Profile::SERVING),
                )
            };
            let mut counts = HashMap::<_, usize>::new();
            issued.iter().for_each(|it| *counts.entry(kind(it)).or_default() += 1);
            let (usual, others): (Vec<_>, Vec<_>) =
                issued.iter().partition(|it| is_a_nodes_own(it, view) && counts[&kind(it)] == 1);
            write_issues(&others, page);
            let words = format!(
                "{} that nodes asked for, with at most one of a kind for each node.",
                usual.len()
            );
            page.hang("    ", &words);
        }
        Err(unread) => page.hang("  ", &format!("Not known: {}.", unread.about("requests"))),
    }
    page.section();
    Ok(())
}

fn write_issues(issues: &[&Issue], page: &mut Page) {
    const MOST_LINES: usize = 500;
    // A node can file any number, and must not crowd out anybody else's.
    let (nodes, others): (Vec<&Issue>, Vec<_>) =
        issues.iter().partition(|it| it.certificate.node_name().is_some());
    for Issue { request, requester, certificate } in
        others.into_iter().chain(nodes).take(MOST_LINES)
    {
        let [request, requester, subject] =
            [request, requester, certificate.subject()].map(text::quoted);
        let end = text::time(certificate.not_after());
        page.hang(
            "    ",
            &format!("{subject} until {end}, which {requester} asked for in {request}."),
        );
    }
    if issues.len() > MOST_LINES {
        page.hang("    ", &format!("And {} more.", issues.len() - MOST_LINES));
    }
}

fn is_a_nodes_own(issue: &Issue, view: &View) -> bool {
    let name = issue.requester.strip_prefix(node::USER_PREFIX);
    let is_joining = issue.requester.starts_with("system:bootstrap:");
    let subject = issue.certificate.node_name();
    subject.is_some_and(|it| (is_joining || name == Some(it)) && view.node(it).is_some())
}

/// One word for a shell, which is safe to print.
fn word(text: &str) -> String {
    shlex::try_quote(&text::printable(text)).unwrap_or_default().into_owned()
}
