//! Says whether the API server could verify a node, and if not, why. For the cluster, it says
//! whether verification is on and will stay on. It does no I/O.

mod answer;
mod assumptions;
mod cure;
mod evidence;
mod finding;
mod report;
#[cfg(test)]
pub(crate) mod samples;
mod stored;
mod symptom;
#[cfg(test)]
mod tests;
mod verification;

pub(crate) use answer::Answer;
pub(crate) use assumptions::{
    Assumptions, Authority, CLIENT_CA, CLUSTER_CA, Certainty, OPENSHIFT_CA, Order,
};
pub(crate) use cure::Cure;
pub(crate) use evidence::{Evidence, OtherAddress};
pub(crate) use finding::{Finding, Neighbours, diagnose, explain};
pub(crate) use report::Report;
pub(crate) use stored::{Origin, Stored, StoredStandard, Verdict};
pub(crate) use symptom::NodeVerdict;
pub(crate) use verification::Verification;
