# What a kubelet runs with where its files say nothing. They show that a setting has been taken out
# of a file. One that differs between versions, or follows from another, is left out.
address: 0.0.0.0
allowedUnsafeSysctls: []
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true, cacheTTL: 2m}
  x509: {clientCAFile: ""}
authorization: {mode: Webhook}
cgroupDriver: cgroupfs
cgroupRoot: ""
cgroupsPerQOS: true
clusterDNS: []
clusterDomain: ""
containerLogMaxFiles: 5
containerLogMaxSize: 10Mi
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cpuCFSQuota: true
cpuManagerPolicy: none
cpuManagerPolicyOptions: {}
enableDebuggingHandlers: true
enableServer: true
enforceNodeAllocatable: [pods]
evictionHard:
  imagefs.available: 15%
  memory.available: 100Mi
  nodefs.available: 10%
  nodefs.inodesFree: 5%
evictionSoft: {}
evictionSoftGracePeriod: {}
failSwapOn: true
featureGates: {}
hairpinMode: promiscuous-bridge
healthzBindAddress: 127.0.0.1
healthzPort: 10248
imageGCHighThresholdPercent: 85
imageGCLowThresholdPercent: 80
imageServiceEndpoint: ""
kubeReserved: {}
kubeReservedCgroup: ""
kubeletCgroups: ""
localStorageCapacityIsolation: true
maxPods: 110
memoryManagerPolicy: None
memorySwap: {}
nodeStatusUpdateFrequency: 10s
oomScoreAdj: -999
podLogsDir: /var/log/pods
podPidsLimit: -1
podsPerCore: 0
port: 10250
protectKernelDefaults: false
providerID: ""
readOnlyPort: 0
registerNode: true
reservedMemory: []
reservedSystemCPUs: ""
resolvConf: /etc/resolv.conf
rotateCertificates: false
runtimeRequestTimeout: 2m
seccompDefault: false
serverTLSBootstrap: false
shutdownGracePeriod: 0s
shutdownGracePeriodCriticalPods: 0s
staticPodPath: ""
syncFrequency: 1m
systemCgroups: ""
systemReserved: {}
systemReservedCgroup: ""
tlsCipherSuites: []
tlsMinVersion: ""
topologyManagerPolicy: none
topologyManagerScope: container
volumePluginDir: /usr/libexec/kubernetes/kubelet-plugins/volume/exec/
