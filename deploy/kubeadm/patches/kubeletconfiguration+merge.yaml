# Points the kubelet at the certificate that kubelet-certs keeps. kubeadm rewrites the kubelet's
# configuration at each upgrade, so give it this folder with --patches at init, join and upgrade.
# Beside --config, kubeadm refuses that flag, so set patches.directory in the configuration instead.
serverTLSBootstrap: false
tlsCertFile: /var/lib/kubelet/pki/kubelet-server-current.pem
tlsPrivateKeyFile: /var/lib/kubelet/pki/kubelet-server-current.pem
