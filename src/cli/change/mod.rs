//! Changes a kubeadm cluster through its API alone. A plan decides, and the engine acts.

pub(crate) mod engine;
pub(crate) mod plans;
