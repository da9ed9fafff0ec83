//! All reading of a cluster: lists, watches and dials, and who may be believed about what.

mod addons;
mod assumptions;
mod ca_change;
mod certificates;
mod config_map;
mod control_plane;
mod dependents;
mod dial;
mod facts;
mod flagz;
mod follow;
mod nodes;
mod observer;
mod probe;
mod relay;
mod requests;
mod scrapers;
mod snapshot;
mod targets;

pub(crate) use addons::{INVENTORY, read_approver};
pub(crate) use assumptions::read_assumptions;
pub(crate) use ca_change::{
    CLIENT_CAS, CLIENT_CAS_KEY, CLUSTER_INFO, UPLOADED_CERTS, read_addon_pods, read_cluster_info,
};
pub(crate) use certificates::read_control_plane;
pub(crate) use dependents::{Dependent, Dependents, Found, Issue, read_dependents, read_issued};
pub(crate) use dial::Dialler;
pub(crate) use facts::read_facts;
pub(crate) use follow::{Follower, News};
pub(crate) use nodes::{FromNodes, Route, Survey, read_addresses};
pub(crate) use observer::{Chosen, Extras, Observer, read_node, read_template};
pub(crate) use probe::Prober;
pub(crate) use relay::{probe_log, read_running_configuration};
pub(crate) use requests::{SeenRequest, newest_requests, serving_requests};
pub(crate) use scrapers::read_configured_scrapers;
pub(crate) use snapshot::{Sources, read_snapshot};
pub(crate) use targets::{Target, Targets, Window};
