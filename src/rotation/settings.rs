//! What a rotation is set up with.

use super::pace::Pacing;
use crate::FeatureGates;
use crate::certificate::Profile;

/// What does not change while a rotation lives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) profile: &'static Profile,
    pub(crate) pacing: Pacing,
    pub(crate) gates: FeatureGates,
    /// Whether to store a placeholder whenever the node has no pair.
    pub(crate) wants_placeholder: bool,
    /// Whether a stock kubelet that has stored a pair in the folder may still be renewing it.
    pub(crate) is_beside_kubelet: bool,
    /// Whether it is here only to get a stock kubelet one new pair. It then asks at once, writes no
    /// pair but its answer, and gives way to any that the kubelet stores.
    pub(crate) is_guest: bool,
    /// Whether to have the kubeconfig name the current link, once a good pair is behind that.
    pub(crate) writes_kubeconfig: bool,
}
