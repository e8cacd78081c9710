#!/usr/bin/env bash
# launch PROGRAM [ARGUMENT...]: runs a program as MPI processes on this machine, over loopback and
# shared memory alone. TREECOMM_MPI_RANKS says how many. defs.bzl fills in the @NAMES@.
set -euo pipefail

set -- @PROGRAM@ "$@"
ranks=${TREECOMM_MPI_RANKS:-@RANKS@}

# A script starts its own processes. That includes tests made from this one.
if [[ $(head -c 2 "$1" | tr -d '\0') == '#!' ]]; then
  exec "$@"
fi

export UCX_TLS=self,sm FI_PROVIDER=shm
case $("@MPIEXEC@" --version 2>&1) in
  *HYDRA*) flags=(-launcher fork -hosts 127.0.0.1 -iface lo) ;;
  *'Open MPI'* | *OpenRTE*)
    flags=(--oversubscribe --allow-run-as-root --mca pml ob1 --mca btl '^tcp,openib,uct,ofi')
    export OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_oob_tcp_if_include=lo PRTE_MCA_if_include=lo
    # Bazel's directory for a test is too long a path for Open MPI's sockets.
    export TMPDIR=/tmp HOME=${HOME:-/tmp}
    ;;
  *) flags=() ;;
esac

# One process alone writes the files through which a test reports to Bazel.
others=()
if ((ranks > 1)); then
  others=(: -n $((ranks - 1)) env -u XML_OUTPUT_FILE -u TEST_PREMATURE_EXIT_FILE "$@")
fi
exec "@MPIEXEC@" "${flags[@]}" -n 1 "$@" "${others[@]}"
