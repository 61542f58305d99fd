# shellcheck shell=bash
# Sourced by every script here. It moves to the repository's root and offers three groups of
# functions: setup.sh installs and builds, results.sh keeps score, and this file runs things.
#
#   WEFT_BUILD    folder that holds the libweft_fi.so to test; unset, target/release is built
#   WEFT_TIMEOUT  seconds after which a test program is stopped
set -euo pipefail
shopt -s extglob
[[ -z ${WEFT_BUILD:-} ]] || WEFT_BUILD=$(realpath -m "$WEFT_BUILD")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PATH:/usr/sbin:/sbin:$HOME/.cargo/bin

weft_build=${WEFT_BUILD:-${CARGO_TARGET_DIR:-target}/release}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

die() {
    echo "${0##*/}: $*" >&2
    exit 2
}

# Prints the comment that opens the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "ci/${0##*/}"; }

# choose ARRAY LIST CHOICE...: splits a comma list into ARRAY, refusing anything but the choices.
choose() {
    local -n chosen=$1
    local word
    IFS=', ' read -ra chosen <<<"${2,,}"
    for word in "${chosen[@]:-}"; do
        [[ " ${*:3} " == *" $word "* ]] || die "'$word' is not one of: ${*:3}"
    done
}

# shellcheck source=ci/setup.sh
source ci/setup.sh
# shellcheck source=ci/results.sh
source ci/results.sh

# Makes libfabric load weft and nothing else. The copy is safe from a rebuild during the run.
use_weft() {
    if [[ -z ${WEFT_BUILD:-} ]]; then
        need_rust
        cargo build --release --locked
    fi
    local library=$weft_build/libweft_fi.so
    [[ -f $library ]] || die "$library does not exist"
    install -D "$library" "$scratch/provider/libweft_fi.so"
    export FI_PROVIDER=weft FI_PROVIDER_PATH=$scratch/provider
}

# snapshot PRELUDE COMMAND...: writes a script that runs the command with this shell's functions
# and lower-case variables, and prints its path.
snapshot() {
    local script variables
    script=$(mktemp -p "$scratch")
    mapfile -t variables < <(compgen -v | grep '^[a-z]')
    printf '%s\n' 'set -euo pipefail' 'shopt -s extglob' "$(declare -f)" "$(declare -p "${variables[@]}")" \
        "$1" "$(printf '%q ' "${@:2}")" >"$script"
    echo "$script"
}

# isolated COMMAND...: runs a command or function in private network, mount and PID namespaces.
isolated() {
    local user=()
    ((EUID == 0)) || user=(--map-root-user)
    unshare "${user[@]}" --net --mount --pid --fork --kill-child --mount-proc \
        bash "$(snapshot 'ip link set lo up; mount -t tmpfs shm /dev/shm' "$@")"
}

# on_transport shm|tcp|rxe|siw COMMAND...: runs a command or function with weft held to one
# transport, in private namespaces or, for the two software RDMA devices, in a guest.
on_transport() {
    local transport=$1
    shift
    case $transport in
        rxe | siw)
            FI_WEFT_TRANSPORTS=verbs ci/rdma-vm -d "$transport" -m 4096 -t 7200 \
                bash "$(snapshot : "$@")"
            ;;
        *) FI_WEFT_TRANSPORTS=$transport isolated "$@" ;;
    esac
}

# need_transports TRANSPORT...: installs what on_transport needs for them.
need_transports() {
    need_packages iproute2
    [[ $* != *rxe* && $* != *siw* ]] || need_guest
}
