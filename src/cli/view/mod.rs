//! What a cluster shows, as plain values, and the decoders that make them.
//!
//! A decoder reads only the fields that are needed, and bounds whatever a node can write.

mod addon;
mod api_server;
mod bounded;
mod ca_change;
mod ca_pod;
mod cluster;
mod command_line;
mod distribution;
mod facts;
mod fix;
mod handshake;
mod kubeadm;
mod kubelet;
mod node;
mod node_object;
mod node_report;
mod object;
mod own_pod;
mod pod;
mod quantity;
mod record;
mod relayed;
mod request;
mod request_object;
mod scraper;
mod template;
mod tenants;
#[cfg(test)]
mod tests;
mod unread;
mod workloads;

pub(crate) use addon::{Addon, INSTALLED_RELEASE, Installed, is_rolled_out};
pub(crate) use api_server::{ApiServer, NODE_NAME_FLAG};
pub(crate) use bounded::lenient_time;
pub(crate) use ca_change::{
    AddonPod, CaChange, CaProgress, CaStage, CaView, ENDORSEMENT_KEY, KubeadmAddon,
};
pub(crate) use ca_pod::CaPod;
pub(crate) use cluster::{Exposure, NodeView, Tried, View};
pub(crate) use command_line::{CommandLine, is_true};
pub(crate) use distribution::{ClusterSigns, Distribution, Issuer, Kubeadm};
pub(crate) use facts::Facts;
pub(crate) use fix::{Command, Fix, Step};
pub(crate) use handshake::{Handshake, Probed};
pub(crate) use kubeadm::{
    BEFORE_SWITCH, CERTIFICATES_DIR, ClusterConfiguration, KUBERNETES_DIR, SIGNER_FILE,
};
pub(crate) use kubelet::{KubeletSettings, Serving};
#[cfg(test)]
pub(crate) use node::NotReady;
pub(crate) use node::{CONTROL_PLANE_LABEL, Node, Taint};
pub(crate) use node_object::{NodeObject, SERVING_CONDITION, Taints, first_addresses};
pub(crate) use node_report::NodeReport;
pub(crate) use object::{APPROVER_LABEL, Owner};
pub(crate) use own_pod::{OwnPod, Progress};
pub(crate) use pod::{ControlPlanePod, SEEN_RUNNING};
pub(crate) use quantity::Quantity;
pub(crate) use record::{Record, Remark, Renewer, Sighting, Source, Unseen};
pub(crate) use relayed::{Refusal, RelayFailure, Relayed};
pub(crate) use request::{Issued, NewestRequest, RequestState};
pub(crate) use request_object::{RequestId, RequestObject};
pub(crate) use scraper::{
    CUSTOM_RESOURCES, ConfigMapObject, Configured, CustomObject, CustomResource, Dials,
    MOST_SCRAPERS, Scrape, Scraper, ScraperEdit, ScraperOutcome, Switch, jobs_in,
};
pub(crate) use template::Template;
pub(crate) use tenants::{BoundPod, Budget, Offer, Resources};
pub(crate) use unread::Unread;
pub(crate) use workloads::Workloads;

pub(crate) use super::role::{Holder, KubeadmFile, Role};
