# shellcheck shell=bash
# What the scripts that build and check a release share. Source it after lib.sh.

use_release_tools() {
    use_kubernetes
    use_conda release-tools crane=0.21.6 syft=1.44.0 kubectl-krew=0.5.0
}

# require_programs PROGRAM:DEBIAN_PACKAGE...
require_programs() {
    local need missing=()
    for need in "$@"; do
        command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
    done
    ((${#missing[@]} == 0)) || die "some programs are missing; run: sudo apt-get install ${missing[*]}"
}

# is_macos_binary FILE ARCH: a Mach-O header starts with its magic number and the type of CPU.
is_macos_binary() {
    local -A cpu_types=([amd64]=07000001 [arm64]=0c000001)
    [[ -f $1 && $(od -An -N8 -tx1 "$1" | tr -d ' ') == "cffaedfe${cpu_types[$2]}" ]]
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || die "$*: $output"
}

# fill_in TEMPLATE NAME VALUE...: prints the template with each @NAME@ replaced.
fill_in() {
    local text
    text=$(<"$1")
    shift
    while (($#)); do
        text=${text//"@$1@"/"$2"}
        shift 2
    done
    echo "$text"
}

# Prints an archive of a folder's contents that depends on neither the user, the order nor the time.
reproducible_tar() {
    find "$1" -mindepth 1 -printf '%P\n' | sort | tar --create --directory "$1" --no-recursion --files-from - \
        --owner 0 --group 0 --numeric-owner --mode u+w,go=u-w --mtime "@${SOURCE_DATE_EPOCH:-0}"
}

# Starts an in-memory image registry on loopback, and sets $registry. It logs into the given folder.
start_registry() {
    local log=$1/registry.log port deadline=$((SECONDS + 30))
    : >"$log"
    crane registry serve --address 127.0.0.1:0 >"$log" 2>&1 &
    registry_process=$!
    until port=$(grep -oP -m1 'serving on port \K[0-9]+' "$log"); do
        ((SECONDS < deadline)) || die "crane's registry did not start: $(<"$log")"
        sleep 0.1
    done
    # shellcheck disable=SC2034 # The caller reads it.
    registry=127.0.0.1:$port
}

stop_registry() {
    [[ -z ${registry_process:-} ]] || kill "$registry_process" 2>/dev/null || true
}
