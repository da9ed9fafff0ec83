//! Says, for each node of any cluster, whether the API server could verify it, and if not, why.

mod api_server;
mod diagnosis;
mod report;
mod requests;
mod survey;
#[cfg(test)]
mod tests;

pub(crate) use diagnosis::Finding;
pub(crate) use report::{Report, Verification};
pub(crate) use survey::Survey;
