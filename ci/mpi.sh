# shellcheck shell=bash
# Installs, compiles for and starts each MPI: openmpi4 (Debian's), openmpi5, mpich and intel.

# The namespaces map any user to root.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

need_mpi() {
    need_packages build-essential
    case $1 in
        openmpi4) need_packages openmpi-bin libopenmpi-dev ;;
        openmpi5) need_conda openmpi ;;
        mpich) need_conda mpich ;;
        intel) need_intel ;;
    esac
}

# mpi_compile MPI SOURCE PROGRAM
mpi_compile() {
    local prefix=${cache:?}/${1%5} compiler=(mpicc.openmpi)
    [[ $1 == openmpi4 ]] ||
        compiler=("$prefix/bin/mpicc" "-Wl,-rpath,$prefix/lib" "-Wl,--allow-shlib-undefined")
    OMPI_CC=gcc MPICH_CC=gcc "${compiler[@]}" -O2 -Wall -Wextra -Werror "$2" -o "$3"
}

# mpi_run MPI ofi|stock RANKS ARGUMENT...: with `ofi`, all traffic goes through libfabric even on
# one host; with `stock`, the MPI uses its own transport. It is stopped after $limit seconds.
mpi_run() {
    local settings=() launcher=("$cache/${1%5}/bin/mpiexec")
    [[ $1 != openmpi4 ]] || launcher=(mpiexec.openmpi)
    [[ $1 != openmpi* ]] || launcher+=(--oversubscribe)
    case $1:$2 in
        openmpi?:ofi)
            launcher+=(--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include "$FI_PROVIDER"
                --mca osc "${openmpi_osc:-rdma}" --mca btl "self,ofi")
            [[ $1 != openmpi4 ]] || launcher+=(--mca osc_rdma_btls ofi)
            ;;
        mpich:ofi) settings=(MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1) ;;
        intel:ofi) settings=(I_MPI_FABRICS=ofi) ;;
        openmpi?:stock) launcher+=(--mca pml ob1 --mca btl ^ofi) ;;&
        intel:stock) settings=(I_MPI_FABRICS=shm) ;;&
        *:stock) settings=(-u FI_PROVIDER -u FI_PROVIDER_PATH "${settings[@]}") ;;
    esac
    [[ $1 != intel ]] || settings+=(I_MPI_ROOT="$cache/intel" LD_LIBRARY_PATH="$cache/intel/lib"
        PATH="$cache/intel/bin:$PATH")
    echo "+ ${launcher[*]} -n ${*:3}"
    env "${settings[@]}" timeout -k 5 "${limit:?}" "${launcher[@]}" -n "${@:3}"
}

# add_second_host tcp|siw: makes this network namespace the host 192.0.2.1, and a new one
# the host 192.0.2.2.
add_second_host() {
    if [[ $1 == tcp ]]; then
        ip link add rdma0 up type veth peer name peer0
        ip address add 192.0.2.1/24 dev rdma0
    fi
    mount -t tmpfs run /run
    ip netns add 192.0.2.2
    ip link set peer0 netns 192.0.2.2
    ip -n 192.0.2.2 -batch - <<<$'link set lo up\nlink set peer0 up\naddress add 192.0.2.2/24 dev peer0'
    [[ $1 == tcp ]] || ip netns exec 192.0.2.2 rdma link add siw1 type siw netdev peer0
}
