apiVersion: v2
name: kubelet-certs
description: Approves and monitors kubelet serving certificates, and optionally gets them for each node
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
