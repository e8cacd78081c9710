"""Communicators between processes."""

import functools
import os
from pathlib import Path
from typing import Any, Literal

from . import _core
from ._errors import make_error
from ._types import Timeout

# Where launchers put the number of processes.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE")


def _plugin(backend: str) -> str:
    path = Path(__file__).with_name(f"libtreecomm_{backend}.so")
    if not path.exists():
        reason = path.with_name(f"{backend}.left_out")
        why = f": {reason.read_text()} Install treecomm again to add it." if reason.exists() else ""
        raise make_error(f"treecomm was built without {backend.upper()}{why}", "UNAVAILABLE")
    return str(path)


def _open(group: Any, backend: str, options: _core.Options) -> _core.Communicator:
    if backend == "gloo":
        start = functools.partial(_core.open_gloo, options, *group.gloo_arguments())
    else:
        plugin = _plugin("nccl")
        start = functools.partial(_core.open_nccl, plugin, options, *group.nccl_arguments())
    try:
        return start()
    except BaseException:
        group.give_up_attempt(backend)
        raise


def from_torch(
    group: Any = None,
    *,
    device: Literal["cpu", "cuda"] | None = None,
    timeout: Timeout = None,
    staging_bytes: int | None = None,
    trace: _core.Trace | None = None,
) -> _core.Communicator:
    """The communicator of a ProcessGroup or a DeviceMesh. Later calls return the same one.

    The first call waits for every rank of the group. So does the first after the communicator has
    closed, which opens a new one, with the old one's options unless others are given.

    None is the default group, which is initialised from torchrun's variables if need be. Ranks are
    the group's: `torch.distributed.get_process_group_ranks(group)[r]` is the global rank of rank r.
    Those of a DeviceMesh of several dims are in the order of their global ranks.

    A Gloo group gets Gloo connections of treecomm's own. An NCCL group starts treecomm's NCCL
    backend, on the current GPU, with PyTorch's current stream and its allocator. `device` chooses
    if the group has both; the default is the mesh's device, or else NCCL.
    """
    from . import _torch_groups

    found = _torch_groups.group_of(group)
    backend = found.choose_backend(device or getattr(group, "device_type", None))
    known = found.communicators
    if backend not in known or known[backend][0].closed:
        if backend in known:
            old, old_staging_bytes, old_trace = known[backend]
            timeout = old.timeout if timeout is None else timeout
            staging_bytes = old_staging_bytes if staging_bytes is None else staging_bytes
            trace = old_trace if trace is None else trace
        comm = _open(found, backend, _core.Options(timeout, staging_bytes, trace))
        known[backend] = comm, staging_bytes, trace
    comm, first_staging_bytes, first_trace = known[backend]
    if staging_bytes not in (None, first_staging_bytes) or trace not in (None, first_trace):
        raise make_error(
            "the first from_torch of a group settles staging_bytes and trace", "INVALID_ARGUMENT"
        )
    if timeout is not None:
        comm.timeout = timeout
    return comm


def from_mpi(
    comm: Any = None,
    *,
    timeout: Timeout = None,
    staging_bytes: int | None = None,
    trace: _core.Trace | None = None,
) -> _core.Communicator:
    """A new communicator of the processes that mpirun started, or of one of mpi4py's.

    Every rank calls it. It starts MPI if need be, and then also finalizes it at exit.
    """
    made = _core.open_mpi(
        _plugin("mpi"),
        None if comm is None else comm.py2f(),
        _core.Options(timeout, staging_bytes, trace),
    )
    # Under another MPI's launcher each process is a job of one, and every call would succeed.
    name = next((name for name in _SIZE_VARIABLES if name in os.environ), None)
    if comm is None and made.size == 1 and name is not None and os.environ[name] != "1":
        raise make_error(
            f"{name} is {os.environ[name]}, but MPI sees one process: start the program with the "
            "mpirun of the MPI that treecomm was built with",
            "UNAVAILABLE",
        )
    return made
