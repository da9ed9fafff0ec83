# Workers made from this template get their serving certificate from their first boot.
#
# The machine image needs the kubelet-certs .deb or .rpm. Either one installs /usr/bin/kubelet-certs
# and the systemd unit, and leaves the unit for this template to enable. The workload cluster must
# run the approver.
#
# For a KubeadmControlPlane, put the same settings under spec.kubeadmConfigSpec, and repeat `patches`
# and `nodeRegistration` in its initConfiguration.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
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
            - name: cloud-provider
              value: external
