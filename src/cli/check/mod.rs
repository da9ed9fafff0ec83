//! Says, for each node of any cluster, whether the API server could verify it, and if not, why.
//! For the cluster, it says whether verification is on and will stay on.
//!
//! `facts`, `authority`, `requests`, `dial` and `survey` gather the evidence, and `node_files` does
//! for `status`, which judges by the same rules. The other modules only decide.
//! `monitor` keeps the same evidence current, and has it judged here.

mod assumptions;
mod authority;
mod cure;
mod diagnosis;
mod dial;
mod evidence;
mod facts;
mod node_files;
mod objects;
mod relayed;
mod report;
mod requests;
#[cfg(test)]
pub(crate) mod samples;
mod stored;
mod survey;
mod symptom;
#[cfg(test)]
mod tests;
mod text;
mod verification;

pub(crate) use assumptions::{Assumptions, Order};
pub(crate) use cure::Cure;
pub(crate) use diagnosis::{Finding, Neighbours, diagnose};
pub(crate) use dial::Dialler;
#[cfg(test)]
pub(crate) use evidence::NotReady;
pub(crate) use evidence::{Evidence, Node};
pub(crate) use facts::{CONTROL_PLANE_LABEL, Distribution, Facts, KubeletSettings};
pub(crate) use node_files::NodeFiles;
pub(crate) use objects::{NodeObject, SERVING_CONDITION, Taint};
pub(crate) use report::{Answer, Report};
pub(crate) use requests::{NewestRequest, RequestState, SeenRequest, newest_requests};
pub(crate) use stored::{Stored, StoredStandard, Verdict};
pub(crate) use survey::{Survey, read_addresses, read_assumptions};
pub(crate) use verification::Verification;
