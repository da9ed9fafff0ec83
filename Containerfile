# The static binary and nothing else: no shell and no libraries. Build it with
#   scripts/build-static && podman build -t registry.example/kubelet-certs:0.1.0 -f Containerfile dist
FROM scratch
LABEL org.opencontainers.image.title="kubelet-certs" org.opencontainers.image.licenses="Apache-2.0"
COPY kubelet-certs /kubelet-certs
USER 65532:65532
ENTRYPOINT ["/kubelet-certs"]
