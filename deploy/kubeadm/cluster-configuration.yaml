# The last step, once `kubelet-certs check` says yes. Merge it into the ClusterConfiguration in
# `kubectl -n kube-system edit configmap kubeadm-config`, so that upgrades keep it.
# `kubelet-certs enable` does that for you, but not for a kubeadm file of your own.
# Kubernetes 1.30 has v1beta3, in which extraArgs is a map from name to value.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer:
  extraArgs:
    - {name: kubelet-certificate-authority, value: /etc/kubernetes/pki/ca.crt}
