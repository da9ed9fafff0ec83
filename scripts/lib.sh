# shellcheck shell=bash
# What the scripts share. Source it from the repository's root.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/kubelet-certs
# rustls maintains its aws-lc-rs back end, and has deprecated ring, which stays the crate's default.
# shellcheck disable=SC2034
shipped_features=cli,aws-lc-rs

die() {
    echo "error: $*" >&2
    exit 1
}

project_version() {
    sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' Cargo.toml
}

# As Kubernetes and Debian name it.
host_arch() {
    uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'
}

# As Rust, GCC and RPM name that architecture.
cpu_of() {
    case $1 in
    amd64) echo x86_64 ;;
    arm64) echo aarch64 ;;
    *) die "$1 is not a supported architecture; use amd64 or arm64" ;;
    esac
}

# use_conda NAME PACKAGE...: puts conda-forge's packages first on the PATH, and installs them once.
use_conda() {
    local prefix=$cache/$1
    shift
    if [[ ! -f $prefix/packages || $(<"$prefix/packages") != "$*" ]]; then
        command -v micromamba >/dev/null || die "install micromamba, so that this script can fetch $*"
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@" >&2
        echo "$*" >"$prefix/packages"
    fi
    PATH=$prefix/bin:$PATH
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

# build_earlier_release COMMIT: prints the path of that commit's debug binary, which is built once.
build_earlier_release() {
    local folder=$cache/release-$1 build=${CARGO_TARGET_DIR:-$PWD/target}
    if [[ ! -x $folder/kubelet-certs ]]; then
        git cat-file -e "$1^{commit}" || die "this clone lacks commit $1; run: git fetch --unshallow"
        rm -rf "$folder"
        mkdir -p "$folder/source"
        git archive "$1" | tar -x -C "$folder/source"
        # The compiled dependencies are shared, and the binary of this checkout stays where it is.
        CARGO_BUILD_BUILD_DIR=$build cargo build --locked --manifest-path "$folder/source/Cargo.toml" \
            --target-dir "$folder/source/target" >&2 || die "commit $1 did not build"
        install --strip "$folder/source/target/debug/kubelet-certs" "$folder"
        rm -r "$folder/source"
    fi
    echo "$folder/kubelet-certs"
}
