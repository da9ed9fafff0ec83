//! Which distribution a cluster is, and each setting in its own terms.

use super::node_object::NodeObject;
use crate::node::AddressType::{self, ExternalDNS, ExternalIP, Hostname, InternalDNS, InternalIP};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distribution {
    Kubeadm,
    /// kubeadm, driven by Cluster API, which writes its configuration.
    ClusterApi,
    K3s,
    Rke2,
    MicroK8s,
    Talos,
    OpenShift,
    Eks,
    Gke,
    Aks,
    Other,
}

impl Distribution {
    /// `None` if it was not recognised.
    pub(crate) fn name(self) -> Option<&'static str> {
        Some(match self {
            Self::Kubeadm => "kubeadm",
            Self::ClusterApi => "Cluster API",
            Self::K3s => "k3s",
            Self::Rke2 => "RKE2",
            Self::MicroK8s => "MicroK8s",
            Self::Talos => "Talos",
            Self::OpenShift => "OpenShift",
            Self::Eks => "EKS",
            Self::Gke => "GKE",
            Self::Aks => "AKS",
            Self::Other => return None,
        })
    }

    /// Its API server's usual order, followed by the types that this leaves out. It can be
    /// changed, or is the provider's secret, so it is only ever a good guess.
    pub(crate) fn usual_address_types(self) -> Option<&'static [AddressType]> {
        const IP_FIRST: &[AddressType] =
            &[InternalIP, ExternalIP, Hostname, InternalDNS, ExternalDNS];
        match self {
            Self::Other => None,
            Self::MicroK8s => Some(&[InternalIP, Hostname, InternalDNS, ExternalDNS, ExternalIP]),
            _ => Some(IP_FIRST),
        }
    }

    /// Whether its kubelets get their certificates with no approver of the operator's.
    pub(crate) fn provides_certificates(self) -> bool {
        matches!(self, Self::K3s | Self::Rke2 | Self::OpenShift | Self::Eks | Self::Gke | Self::Aks)
    }

    /// How a kubelet comes by a certificate from the cluster's CA.
    pub(crate) fn kubelet_setting(self) -> &'static str {
        match self {
            Self::Kubeadm => {
                "Set `serverTLSBootstrap: true` in the node's /var/lib/kubelet/config.yaml and in \
                 the ConfigMap kube-system/kubelet-config, and run `sudo systemctl restart \
                 kubelet`. Then approve its request with `kubelet-certs approve --once`."
            }
            Self::ClusterApi => {
                "Set rotate-server-certificates to \"true\" in each nodeRegistration.kubeletExtraArgs \
                 of the KubeadmControlPlane and the KubeadmConfigTemplates, with `kubelet-certs \
                 approve` running in the cluster, and roll the Machines."
            }
            Self::K3s => {
                "k3s issues the certificate at each start. Take any tls-cert-file out of \
                 kubelet-arg in /etc/rancher/k3s/config.yaml, and restart the k3s or k3s-agent \
                 service."
            }
            Self::Rke2 => {
                "RKE2 issues the certificate at each start. Take any tls-cert-file out of \
                 kubelet-arg in /etc/rancher/rke2/config.yaml, and restart the rke2-server or \
                 rke2-agent service."
            }
            Self::MicroK8s => {
                "Add --rotate-server-certificates=true to /var/snap/microk8s/current/args/kubelet, \
                 and run `sudo snap restart microk8s`. Then approve its request with \
                 `kubelet-certs approve --once`."
            }
            Self::Talos => {
                "Set `rotate-server-certificates: true` under machine.kubelet.extraArgs in the \
                 machine configuration. Then approve its request with `kubelet-certs approve \
                 --once`."
            }
            Self::OpenShift => {
                "OpenShift's kubelets request their certificates. Read the pending requests in `oc \
                 get csr`, and approve the node's with `oc adm certificate approve`."
            }
            Self::Eks => {
                "Set `serverTLSBootstrap: true` in the kubelet's configuration, as the EKS node \
                 images do, and replace the node. EKS approves the request."
            }
            Self::Gke => "GKE manages the kubelet's certificate, so have it recreate the node.",
            Self::Aks => {
                "Take the tag aks-disable-kubelet-serving-certificate-rotation off the node pool, \
                 if it has it, and upgrade the pool's node image."
            }
            Self::Other => {
                "Set `serverTLSBootstrap: true` in the kubelet's configuration file, and restart \
                 the kubelet. Then approve its request with `kubelet-certs approve --once`."
            }
        }
    }

    /// How the API server is made to verify kubelets.
    pub(crate) fn api_server_setting(self) -> &'static str {
        match self {
            Self::Kubeadm => {
                "Add --kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt to \
                 /etc/kubernetes/manifests/kube-apiserver.yaml on each control-plane node, one at \
                 a time."
            }
            Self::ClusterApi => {
                "Set kubelet-certificate-authority to /etc/kubernetes/pki/ca.crt in the \
                 KubeadmControlPlane's clusterConfiguration.apiServer.extraArgs."
            }
            Self::K3s | Self::Rke2 => {
                "It is on unless kube-apiserver-arg overrides kubelet-certificate-authority, so \
                 take that out of each server's config.yaml."
            }
            Self::MicroK8s => {
                "Add --kubelet-certificate-authority=${SNAP_DATA}/certs/ca.crt to \
                 /var/snap/microk8s/current/args/kube-apiserver, and run `sudo snap restart \
                 microk8s`."
            }
            Self::Talos => {
                "Set `kubelet-certificate-authority: \
                 /system/secrets/kubernetes/kube-apiserver/ca.crt` under \
                 cluster.apiServer.extraArgs in the machine configuration."
            }
            Self::OpenShift => {
                "It is on unless unsupportedConfigOverrides in `oc edit kubeapiserver cluster` \
                 overrides it."
            }
            Self::Eks | Self::Gke | Self::Aks => {
                "The provider sets the API server's flags, so ask it about \
                 --kubelet-certificate-authority."
            }
            Self::Other => {
                "Give each API server --kubelet-certificate-authority, with the file of the CA \
                 that signs the kubelets' certificates."
            }
        }
    }

    pub(crate) fn recognise(server_version: &str, node: &NodeObject) -> Self {
        let labels = &node.metadata.labels;
        let info = &node.status.node_info;
        let has = |mark| server_version.contains(mark) || info.kubelet_version.kept.contains(mark);
        let signs = [
            (has("+k3s"), Self::K3s),
            (has("+rke2"), Self::Rke2),
            (server_version.contains("-eks-"), Self::Eks),
            (has("-gke."), Self::Gke),
            (labels.aks.is_some(), Self::Aks),
            (labels.openshift.is_some(), Self::OpenShift),
            (labels.microk8s.is_some(), Self::MicroK8s),
            (info.os_image.kept.starts_with("Talos"), Self::Talos),
            (node.metadata.annotations.cluster_api.is_some(), Self::ClusterApi),
        ];
        signs.into_iter().find(|(is_there, _)| *is_there).map_or(Self::Other, |(_, found)| found)
    }
}
