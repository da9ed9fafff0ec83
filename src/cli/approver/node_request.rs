//! The checks that need only the request. Failing one is final, as a request never changes.

use std::time::Duration;

use super::ParsedRequest;
use super::verdict::{Verdict, VerdictReason};
use crate::certificate::is_well_formed;
use crate::cli::approver::objects::RequestSpec;
use crate::text::{list, quoted};
use crate::{Name, Template, node};

/// A well-formed request from a node, reduced to what is left to judge.
#[derive(Clone, Debug)]
pub(crate) struct NodeRequest {
    pub(super) node: String,
    /// In canonical form.
    pub(super) names: Box<[Name]>,
    pub(super) lifetime: Option<Duration>,
    /// The back end implements the signature's algorithm, and so has checked it.
    pub(super) is_verified: bool,
}

impl NodeRequest {
    pub(crate) fn examine(spec: &RequestSpec) -> Result<Self, Verdict> {
        let requester = quoted(&spec.username);
        let node = spec.username.strip_prefix(node::USER_PREFIX).filter(|name| !name.is_empty());
        let Some(node) = node.filter(|_| spec.groups.iter().any(|group| group == node::GROUP))
        else {
            let sentence = format!(
                "the requester {requester} is not a system:node:NAME in the group system:nodes"
            );
            return Err(VerdictReason::NotANode.because(sentence));
        };
        let request = ParsedRequest::from_pem(&spec.request.0).map_err(|error| {
            VerdictReason::MalformedRequest.because(format!("the request cannot be read: {error}"))
        })?;
        let count = request.names.len();
        let names = request.names.iter().map(Name::canonical).collect::<Box<_>>();

        let (reason, sentence) = if request.subject.node_name() != Some(node) {
            (
                VerdictReason::WrongSubject,
                format!("the subject must be exactly O=system:nodes and CN={requester}"),
            )
        } else if !request.key_is_sound {
            (
                VerdictReason::WeakKey,
                "the key must be ECDSA on P-256 or larger, Ed25519, or RSA of 2048 bits or more"
                    .into(),
            )
        } else if request.signature_holds == Some(false) {
            (VerdictReason::BadSignature, "the request is not signed by its own key".into())
        } else if request.asks_for_ca {
            (VerdictReason::AsksForCA, "the request asks for the right to sign certificates".into())
        } else if !are_serving_usages(&spec.usages) || request.asks_for_other_use {
            let rule = "only digital signature and server auth, with or without key encipherment, \
                may be asked for";
            (
                VerdictReason::WrongUsages,
                format!("{rule}, in the request's extensions as well as in its usages"),
            )
        } else if request.has_other_names {
            (
                VerdictReason::ForbiddenNameType,
                "the request has an e-mail, URI or other name that is not DNS or IP".into(),
            )
        } else if count == 0 || count > Template::MOST_NAMES {
            (
                VerdictReason::MalformedRequest,
                format!(
                    "the request has {count} names, and must have 1 to {}",
                    Template::MOST_NAMES
                ),
            )
        } else if let Some(wildcard) = dns(&names).find(|name| name.contains('*')) {
            (
                VerdictReason::ProtectedName,
                format!("{} is a wildcard, which no node owns", quoted(wildcard)),
            )
        } else if dns(&names).any(is_malformed) {
            let malformed = list(dns(&names).filter(|name| is_malformed(name)).take(3).map(quoted));
            (VerdictReason::MalformedName, format!("{malformed} cannot be a DNS name"))
        } else {
            return Ok(Self {
                node: node.to_owned(),
                names,
                lifetime: spec
                    .expiration_seconds
                    .map(|seconds| Duration::from_secs(seconds.into())),
                is_verified: request.signature_holds.is_some(),
            });
        };
        Err(reason.because(sentence))
    }
}

fn dns(names: &[Name]) -> impl Iterator<Item = &str> {
    names.iter().filter_map(|name| match name {
        Name::Dns(name) => Some(name.as_str()),
        _ => None,
    })
}

fn is_malformed(name: &str) -> bool {
    name.len() > 253 || !is_well_formed(name)
}

/// Older kubelets ask for key encipherment whatever their key, and the signer allows that.
fn are_serving_usages(usages: &[String]) -> bool {
    let mut sorted = usages.iter().map(String::as_str).collect::<Vec<_>>();
    sorted.sort_unstable();
    matches!(
        sorted.as_slice(),
        ["digital signature", "server auth"]
            | ["digital signature", "key encipherment", "server auth"]
    )
}
