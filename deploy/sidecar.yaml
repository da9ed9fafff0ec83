# Made from deploy/helm/kubelet-certs by scripts/generate. Set the image before you apply it.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kubelet-certs-sidecar
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: sidecar
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kubelet-certs
      app.kubernetes.io/instance: kubelet-certs
      app.kubernetes.io/component: sidecar
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubelet-certs
        app.kubernetes.io/instance: kubelet-certs
        app.kubernetes.io/component: sidecar
    spec:
      # It uses the node's own credentials, and has no rights of its own.
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      hostNetwork: true
      hostPID: true
      imagePullSecrets: []
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations:
        - operator: Exists
      containers:
        - name: sidecar
          image: registry.example/kubelet-certs:0.2.0
          args:
            - run
            - --node-name=$(NODE_NAME)
            - --kubeconfig=/etc/kubernetes/kubelet.conf
            - --cert-dir=/var/lib/kubelet/pki
            - --metrics-addr=:9810
            - --kubelet-addr=127.0.0.1:10250
            - --on-change=/kubelet-certs restart-kubelet
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 9810}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, host: 127.0.0.1}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, host: 127.0.0.1}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 32Mi
            requests:
              cpu: 5m
              memory: 16Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The kubelet's files are root's. Owning them is enough, so no capability is needed.
            runAsUser: 0
            seLinuxOptions: {type: spc_t}
            appArmorProfile: {type: Unconfined}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          # At the host's own paths, because the kubeconfig names the client certificate by its path.
          volumeMounts:
            - {name: kubeconfig, mountPath: /etc/kubernetes/kubelet.conf, readOnly: true}
            - {name: pki, mountPath: /var/lib/kubelet/pki}
      volumes:
        # The file alone: on a control-plane node its folder also holds the cluster's CA key.
        - name: kubeconfig
          hostPath: {path: /etc/kubernetes/kubelet.conf, type: File}
        - name: pki
          hostPath: {path: /var/lib/kubelet/pki, type: Directory}
