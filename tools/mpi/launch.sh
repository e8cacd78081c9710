#!/usr/bin/env bash
# launch PROGRAM [ARGUMENT...]: runs a program as MPI processes on this machine, which talk over
# loopback and shared memory alone. TREECOMM_MPI_RANKS says how many. defs.bzl fills in the @NAMES@.
set -euo pipefail

set -- @PROGRAM@ "$@"
ranks=${TREECOMM_MPI_RANKS:-@RANKS@}

# A script starts its own processes. That includes tests made from this one.
if [[ $(head -c 2 "$1" | LC_ALL=C tr -d '\0') == '#!' ]]; then
  exec "$@"
fi

loopback=lo
export UCX_TLS=self,sm FI_PROVIDER=shm
if [[ $(uname) == Darwin ]]; then
  loopback=lo0
  export FI_PROVIDER=tcp FI_TCP_IFACE=lo0 # libfabric has shared memory on Linux only.
fi

launch=("@MPIEXEC@")
version=$("@MPIEXEC@" --version 2>&1) || true
case $version in
  *HYDRA*) launch+=(-launcher fork -hosts 127.0.0.1 -iface "$loopback") ;;
  *'Open MPI'* | *OpenRTE*)
    # Unbound, or tests that run side by side would all take the first cores.
    launch+=(--oversubscribe --bind-to none --allow-run-as-root)
    launch+=(--mca pml ob1 --mca btl '^tcp,openib,uct,ofi')
    # Bazel's directory for a test is too long a path for Open MPI's sockets.
    export TMPDIR=/tmp HOME=${HOME:-/tmp}
    # Open MPI 5's launcher refuses loopback on a machine that has another interface, so only
    # version 4's can be confined to it. .bazelrc gives tests a network with loopback alone.
    case $version in
      *OpenRTE* | *'Open MPI) '[1-4].*) export OMPI_MCA_oob_tcp_if_include=$loopback ;;
    esac
    ;;
esac

launch+=(-n 1 "$@")
if ((ranks > 1)); then
  # One process alone writes the files through which a test reports to Bazel.
  launch+=(: -n $((ranks - 1)) env -u XML_OUTPUT_FILE -u TEST_PREMATURE_EXIT_FILE "$@")
fi
exec "${launch[@]}"
