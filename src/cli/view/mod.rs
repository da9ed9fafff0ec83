//! What a cluster shows, as plain values, and the decoders that make them.
//!
//! A decoder reads only the fields that are needed, and bounds whatever a node can write.

mod api_server;
mod bounded;
mod cluster;
mod command_line;
mod distribution;
mod facts;
mod handshake;
mod kubeadm;
mod kubelet;
mod node;
mod node_object;
mod own_pod;
mod pod;
mod quantity;
mod relayed;
mod request;
mod request_object;
mod template;
mod tenants;
#[cfg(test)]
mod tests;
mod unread;
mod workloads;

pub(crate) use api_server::ApiServer;
pub(crate) use cluster::{Approver, Exposure, NodeView, View};
pub(crate) use command_line::CommandLine;
pub(crate) use distribution::Distribution;
pub(crate) use facts::Facts;
pub(crate) use handshake::{Handshake, Probed};
pub(crate) use kubelet::{KubeletSettings, Serving};
#[cfg(test)]
pub(crate) use node::NotReady;
pub(crate) use node::{CONTROL_PLANE_LABEL, Node, Taint};
pub(crate) use node_object::{NodeObject, SERVING_CONDITION, Taints, first_addresses};
pub(crate) use own_pod::{OwnPod, Progress};
pub(crate) use pod::{ControlPlanePod, SEEN_RUNNING};
pub(crate) use quantity::Quantity;
pub(crate) use relayed::{RelayFailure, Relayed, is_from_kubelet};
pub(crate) use request::{NewestRequest, RequestState};
pub(crate) use request_object::{RequestId, RequestObject};
pub(crate) use template::Template;
pub(crate) use tenants::{BoundPod, Budget, Offer, Resources};
pub(crate) use unread::Unread;
pub(crate) use workloads::Workloads;
