# shellcheck shell=bash
# What the scripts share. Source it from the repository's root.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/kubelet-certs

die() {
    echo "error: $*" >&2
    exit 1
}

# Puts the Kubernetes programs on the PATH: those that are there already, unless
# KUBERNETES_VERSION asks for another version, and otherwise conda-forge's.
use_kubernetes() {
    local version=${KUBERNETES_VERSION:-} program has_all=true
    for program in etcd kube-apiserver kube-controller-manager kubelet kubeadm kubectl helm; do
        command -v "$program" >/dev/null || has_all=false
    done
    if $has_all && [[ $(kube-apiserver --version) == "Kubernetes v$version"* ]]; then
        return
    fi
    version=${version:-1.34.3}
    local prefix=$cache/kubernetes-$version
    if [[ ! -x $prefix/bin/kube-apiserver ]]; then
        command -v micromamba >/dev/null || die "put etcd, helm and Kubernetes $version" \
            "(kube-apiserver, kube-controller-manager, kubelet, kubeadm, kubectl) on the PATH," \
            "or install micromamba so that this script can fetch them"
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
            "kubernetes-server=$version" "kubernetes-client=$version" etcd kubernetes-helm >&2
    fi
    PATH=$prefix/bin:$PATH
}

# Runs `cargo test` or `cargo bench` with each test binary inside scripts/isolate.
cargo_isolated() {
    cargo --config "target.'cfg(unix)'.runner = ['$PWD/scripts/isolate']" "$@"
}
