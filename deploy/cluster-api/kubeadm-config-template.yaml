# Workers that get their serving certificate from their first boot. The machine image must hold
# /usr/local/bin/kubelet-certs and /etc/systemd/system/kubelet-certs.service, and the workload cluster
# must run the approver. For a KubeadmControlPlane, put the same under spec.kubeadmConfigSpec, with
# `patches` in initConfiguration as well.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata:
  name: workers
spec:
  template:
    spec:
      files:
        - path: /etc/kubernetes/patches/kubeletconfiguration+merge.yaml
          content: |
            serverTLSBootstrap: false
            tlsCertFile: /var/lib/kubelet/pki/kubelet-server-current.pem
            tlsPrivateKeyFile: /var/lib/kubelet/pki/kubelet-server-current.pem
        - path: /etc/default/kubelet-certs
          content: |
            KUBELET_CERTS_ARGS=--wait-for-cloud-provider
      preKubeadmCommands:
        # This returns once the placeholder is written.
        - systemctl enable --now kubelet-certs.service
      joinConfiguration:
        patches:
          directory: /etc/kubernetes/patches
        nodeRegistration:
          kubeletExtraArgs:
            cloud-provider: external
