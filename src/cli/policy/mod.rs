//! The approver's rules: whether a node may have the names that it asks for. It does no I/O.
//! `docs/approver.md` has the policy and its threat model.

mod advice;
mod denials;
mod der;
mod flags;
mod judge;
mod node_request;
mod ownership;
mod parsed_request;
mod pattern;
mod ruling;
mod settings;
mod snapshot;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub(crate) use flags::policy_from_flags;
pub(crate) use flags::{ApproverFlags, PolicyFlags};
pub(crate) use node_request::{NodeRequest, is_dns_name};
pub(crate) use parsed_request::ParsedRequest;
pub(crate) use ruling::{Decision, Ruling, RulingReason};
pub(crate) use settings::{ClusterName, Policy};
pub(crate) use snapshot::{
    Attestation, Attestations, NodeClaims, ProtectedAddresses, Snapshot, Source, Update,
};
