apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: kubelet-certs
spec:
  version: v@VERSION@
  homepage: @URL@
  shortDescription: Check and turn on verification of kubelets
  description: |
    Says which kubelets the API server could verify, why it could not verify
    the others, and whether verification is on. On a kubeadm cluster, it also
    turns verification on, and renews certificates.
  platforms:
