# shellcheck shell=bash
# Installs what a Debian machine lacks. Everything but Debian's packages goes under $cache.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/weft

# need_packages PACKAGE...
need_packages() {
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    echo "Installing ${missing[*]}" >&2
    # One unreachable third-party source must not stop the installation.
    "${apt[@]}" update >&2 || true
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Everything that building weft takes. Debian's *-web packages are its current Rust.
need_rust() {
    need_packages build-essential ca-certificates libclang-dev libfabric-dev libibverbs-dev librdmacm-dev
    command -v cargo >/dev/null || need_packages cargo-web rustfmt-web rust-web-clippy
}

need_guest() {
    need_packages qemu-system-x86 busybox-static cpio kmod iproute2 xz-utils ibverbs-providers \
        build-essential libelf1
}

# cached NAME COMMAND...: runs the command once, in the empty folder $cache/NAME.
cached() {
    local folder=$cache/$1 status
    [[ ! -e $folder/.complete ]] || return 0
    mkdir -p "$cache"
    (
        flock 9
        [[ ! -e $folder/.complete ]] || exit 0
        echo "Preparing $folder" >&2
        rm -rf "$folder"
        mkdir "$folder"
        cd "$folder" || exit
        # Waiting for a job keeps `set -e` in force inside the command.
        "${@:2}" &>"$folder.log" &
        status=0
        wait $! || status=$?
        ((status == 0)) || { tail -n 30 "$folder.log" >&2 && die "failed; see $folder.log"; }
        touch .complete
    ) 9>"$folder.lock"
}

have_conda() { command -v micromamba >/dev/null; }

# need_conda mpich|openmpi: $cache/mpich or $cache/openmpi, each with libfabric 2.6.
need_conda() {
    local packages=("$1=5" libfabric=2.6 ucx)
    [[ ! -x $cache/$1/bin/mpiexec ]] || return 0
    have_conda || die "$1 comes from conda-forge, which needs micromamba"
    echo "Preparing $cache/$1" >&2
    mkdir -p "$cache"
    flock "$cache/$1.lock" micromamba create -qy -p "$cache/$1" --override-channels -c conda-forge \
        "${packages[@]}" >&2
}

# need_venv NAME PIP-ARGUMENT...: a Python environment in $cache/NAME.
need_venv() {
    need_packages python3-venv
    cached "$1" make_venv "${@:2}"
}

make_venv() {
    /usr/bin/python3 -m venv .
    bin/pip install "$@"
}

# $cache/intel: Intel MPI, its benchmarks, and its libfabric with the 2.6 headers.
need_intel() { need_venv intel impi-rt==2021.19.3; }

# Prints the mirror that this host takes Debian's packages from.
debian_mirror() {
    local mirror
    # shellcheck disable=SC2016 # The field is apt's.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$' || true)
    echo "${mirror:-http://deb.debian.org/debian}"
}

# debian_source SUITE PACKAGE: unpacks a source package's upstream tarball into ./source.
debian_source() {
    local apt=(apt-get -qq -o Dir::Etc::sourcelist="$PWD/apt/list" -o Dir::Etc::sourceparts=/dev/null
        -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" -o APT::Sandbox::User="$(id -un)")
    mkdir -p apt/lists/partial source
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
        "$(debian_mirror) $1 main" >apt/list
    "${apt[@]}" update
    (cd apt && "${apt[@]}" source --download-only "$2")
    tar -xf apt/*.orig.tar.*z -C source --strip-components=1
    rm -rf apt
}

# need_fabtests 1.17|2.1: $cache/fabtests-VERSION/bin, linked to the 1.17 or the 2.6 core.
need_fabtests() {
    need_packages build-essential autoconf automake libtool xz-utils libfabric-dev
    [[ $1 == 1.17 ]] || need_conda mpich
    cached "fabtests-$1" build_fabtests "$1"
}

build_fabtests() {
    local prefix=$PWD options=()
    if [[ $1 == 1.17 ]]; then
        debian_source bookworm libfabric
    else
        debian_source trixie libfabric
        # conda-forge ships the 2.6 library with neither headers nor a name to link by.
        mkdir -p core/lib core/include
        cp -r source/include/rdma core/include
        ln -s "$cache/mpich/lib/libfabric.so.1" core/lib/libfabric.so
        options=(--with-libfabric="$prefix/core" --disable-efa --disable-lpp
            "LDFLAGS=-Wl,-rpath,$cache/mpich/lib -Wl,--allow-shlib-undefined")
    fi
    cd source/fabtests || return
    ./autogen.sh
    # Only a debug build of fi_multinode_coll says what it skips.
    ./configure --prefix="$prefix" --enable-debug --disable-dependency-tracking "${options[@]}"
    make -j"$(nproc)" CFLAGS='-O1 -g1' install
}

mpich_test_folders=(pt2pt coll rma comm threads/pt2pt)

# $cache/mpich-tests/mpi: MPICH's test suite, built against MPICH 5.
need_mpich_tests() {
    need_packages build-essential xz-utils python3
    need_conda mpich
    cached mpich-tests build_mpich_tests
}

build_mpich_tests() {
    local folder
    debian_source trixie mpich
    mv source/test/mpi .
    rm -rf source
    cd mpi || return
    export MPICH_CC=gcc
    ./configure --with-mpi="$cache/mpich" --disable-fortran --disable-cxx --disable-romio --disable-spawn \
        --disable-dependency-tracking --disable-maintainer-mode --enable-strictmpi --disable-collalgo-tests \
        CFLAGS=-O0 LDFLAGS="-Wl,-rpath,$cache/mpich/lib -Wl,--allow-shlib-undefined"
    for folder in dtpools util "${mpich_test_folders[@]}"; do
        make -j"$(nproc)" -C "$folder"
    done
}

# $cache/mpi4py: a Python environment with mpi4py, and the same release's tests under source/test.
need_mpi4py() {
    need_packages python3-venv
    need_conda openmpi
    cached mpi4py build_mpi4py
}

build_mpi4py() {
    local version=4.1.2
    make_venv "mpi4py==$version" numpy setuptools wheel cython
    bin/pip download --no-deps --no-binary mpi4py --no-build-isolation "mpi4py==$version"
    mkdir source
    tar -xf mpi4py-*.tar.gz -C source --strip-components=1
}
