# An image of your own build: the static binary, with no shell and no libraries. A release's image
# comes from scripts/release, which needs no container engine. Build this one with
#   scripts/build-static && podman build -t registry.example/kubelet-certs:TAG -f Containerfile dist
FROM scratch
LABEL org.opencontainers.image.title="kubelet-certs" org.opencontainers.image.licenses="Apache-2.0"
COPY kubelet-certs /kubelet-certs
USER 65532:65532
ENTRYPOINT ["/kubelet-certs"]
