//! Says whether the API server could verify a node, and if not, why. For the cluster, it says
//! whether verification is on and will stay on. It does no I/O.

mod admission;
mod answer;
mod assumptions;
mod criteria;
mod cure;
mod evidence;
mod finding;
mod report;
#[cfg(test)]
pub(crate) mod samples;
mod stored;
#[cfg(test)]
mod tests;
mod verdict;
mod verification;

pub(crate) use admission::rejected_pods;
pub(crate) use answer::Answer;
pub(crate) use assumptions::{Assumptions, Authority, Bundle, Certainty, Order};
pub(crate) use cure::Cure;
pub(crate) use evidence::{Evidence, OtherAddress};
pub(crate) use finding::{Finding, Neighbours, diagnose, explain};
pub(crate) use report::Report;
pub(crate) use stored::{Origin, Stored, StoredCriteria, StoredFinding};
pub(crate) use verdict::Verdict;
pub(crate) use verification::Verification;
