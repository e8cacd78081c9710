"""Communicators between processes."""

import functools
import operator
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from . import _core
from ._errors import make_error
from ._types import Timeout

# Where launchers put the number of processes.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE")


def _plugin_path(name: str) -> Path:
    return Path(__file__).with_name(f"libtreecomm_{name}.so")


def _plugin(backend: str) -> str:
    path = _plugin_path(backend)
    if not path.exists():
        reason = path.with_name(f"{backend}.left_out")
        why = f": {reason.read_text()} Install treecomm again to add it." if reason.exists() else ""
        raise make_error(f"treecomm was built without {backend.upper()}{why}", "UNAVAILABLE")
    return str(path)


def _chooses_mpi() -> bool:
    """A released wheel does. A build from source has one plugin, linked to that machine's MPI."""
    return _plugin_path("mpich").exists()


def _mpi_plugin() -> str:
    if not _chooses_mpi():
        return _plugin("mpi")
    from ._mpi import load_family

    return _plugin(load_family())


def _check_not_launched_as_several() -> None:
    """Under another MPI's launcher each process is a job of one, and every call would succeed."""
    name = next((name for name in _SIZE_VARIABLES if os.environ.get(name, "").isdecimal()), None)
    if name is None or int(os.environ[name]) <= 1:
        return
    which = "the MPI that treecomm was built with"
    if _chooses_mpi():
        from ._mpi import library_name

        which = f"{library_name()} (TREECOMM_MPI_LIBRARY chooses another, unless one is loaded)"
    raise make_error(
        f"{name} is {os.environ[name]}, but MPI sees one process: start the program with the "
        f"mpirun of {which}, or with srun and a matching --mpi",
        "UNAVAILABLE",
    )


def _shares_memory(asked: bool | None) -> bool:
    if asked is not None:
        return bool(asked)
    text = os.environ.get("TREECOMM_SHM", "").strip()
    if text not in ("", "0", "1"):
        raise make_error(f"TREECOMM_SHM is {text!r}, but must be 0 or 1", "INVALID_ARGUMENT")
    return text != "0"


def _open(
    group: Any, backend: str, options: _core.Options, shared_memory: bool
) -> _core.Communicator:
    from . import _torch_backends

    plugin = _plugin("nccl") if backend == "nccl" else ""
    store = group.join_attempt(backend)
    try:
        if backend == "gloo":
            return _torch_backends.open_gloo(group, store, options, shared_memory)
        return _torch_backends.open_nccl(group, store, options, shared_memory, plugin)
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
    shared_memory: bool | None = None,
) -> _core.Communicator:
    """The communicator of a ProcessGroup or a DeviceMesh. Later calls return the same one.

    The first call waits for every rank of the group. So does the first after the communicator has
    closed, which opens a new one, with the old one's options unless others are given.

    None is the default group, which is initialised from torchrun's variables if need be. Ranks are
    the group's: `torch.distributed.get_process_group_ranks(group)[r]` is the global rank of rank r.
    Those of a DeviceMesh of several dims are in the order of their global ranks.

    On a Gloo group, ranks of one machine share memory, and the others get Gloo connections of
    treecomm's own. A rank with `shared_memory=False`, or else TREECOMM_SHM=0, uses Gloo alone.
    An NCCL group starts treecomm's NCCL backend, on the group's GPU or else the current one, with
    PyTorch's current stream and its allocator. Its ranks agree in the same two ways, and so without
    waiting for the GPU. `device` chooses if the group has both; the default is the mesh's device,
    or else NCCL.
    """
    from . import _torch_groups

    found = _torch_groups.group_of(group)
    backend = found.choose_backend(device or getattr(group, "device_type", None))
    asked: dict[str, Any] = {
        "staging_bytes": staging_bytes,
        "trace": trace,
        "shared_memory": shared_memory,
    }
    given = {name: value for name, value in asked.items() if value is not None}
    comm, settled = found.communicators.get(backend, (None, asked))
    if comm is None or comm.closed:
        if timeout is None:
            timeout = found.timeouts.get(backend) if comm is None else comm.timeout
        settled = settled | given
        settled["shared_memory"] = _shares_memory(settled["shared_memory"])
        options = _core.Options(timeout, settled["staging_bytes"], settled["trace"])
        comm = _open(found, backend, options, settled["shared_memory"])
        found.communicators[backend] = comm, settled
    if any(value != settled[name] for name, value in given.items()):
        raise make_error(
            "the first from_torch of a group settles staging_bytes, trace and shared_memory",
            "INVALID_ARGUMENT",
        )
    if timeout is not None:
        comm.timeout = timeout
    return comm


def _meet_and_open(
    meet: Callable[[Any, Any], Any],
    rank: int,
    size: int,
    device: Any,
    options: _core.Options,
    shared_memory: bool | None,
) -> _core.Communicator:
    from ._rendezvous import Deadline, Request

    rank, size = operator.index(rank), operator.index(size)
    if not 0 <= rank < size:
        raise make_error(f"rank is {rank}, but must be from 0 to {size - 1}", "INVALID_ARGUMENT")
    named = re.fullmatch(r"cpu|cuda(?::(\d+))?", "cpu" if device is None else str(device))
    if named is None:
        why = f"device is {device!r}, but must be 'cpu', 'cuda' or one such as 'cuda:1'"
        raise make_error(why, "INVALID_ARGUMENT")
    on_host = named[0] == "cpu"
    shared_memory = _shares_memory(shared_memory)
    if not on_host:
        _plugin("nccl")  # A rank that lacks it fails before the others count on it.
    group = meet(Request(rank, size, "cpu" if on_host else "cuda"), Deadline(options.timeout))
    group.gpu = None if named[1] is None else int(named[1])
    return _open(group, "gloo" if on_host else "nccl", options, shared_memory)


def connect(
    address: str,
    rank: int,
    size: int,
    device: Any = None,
    timeout: Timeout = None,
    *,
    staging_bytes: int | None = None,
    trace: _core.Trace | None = None,
    shared_memory: bool | None = None,
) -> _core.Communicator:
    """A new communicator of `size` processes, which may belong to separate jobs.

    Rank 0 listens on `address`, "host:port", for as long as it keeps the communicator. Ranks may
    come in any order, and wait for each other up to `timeout`, which is the communicator's too.
    After a failure, survivors and newcomers call it again with the same address. It needs PyTorch,
    and touches none of its process groups. There is no authentication or encryption.

    `device` is "cpu" by default, for shared memory within a machine and Gloo between machines. With
    "cuda" it is NCCL on the current GPU, or on the one named as in "cuda:1".
    """
    from ._rendezvous import meet_at

    options = _core.Options(timeout, staging_bytes, trace)
    meet = functools.partial(meet_at, address)
    return _meet_and_open(meet, rank, size, device, options, shared_memory)


def from_store(
    store: Any,
    rank: int,
    size: int,
    device: Any = None,
    timeout: Timeout = None,
    *,
    staging_bytes: int | None = None,
    trace: _core.Trace | None = None,
    shared_memory: bool | None = None,
) -> _core.Communicator:
    """As `connect`, for ranks that already share a `torch.distributed.Store`.

    One store serves any number of calls in turn. Sets of ranks that meet at the same time each need
    a `PrefixStore` of their own.
    """
    from ._rendezvous import meet

    options = _core.Options(timeout, staging_bytes, trace)
    return _meet_and_open(
        functools.partial(meet, store), rank, size, device, options, shared_memory
    )


def from_mpi(
    comm: Any = None,
    *,
    timeout: Timeout = None,
    staging_bytes: int | None = None,
    trace: _core.Trace | None = None,
) -> _core.Communicator:
    """A new communicator of the processes that mpirun started, or of one of mpi4py's.

    Every rank calls it. It starts MPI if need be, and then also finalizes it at exit. A build from
    source uses the MPI that it was built with. A released wheel uses the MPICH or Open MPI that the
    process has loaded, or else that TREECOMM_MPI_LIBRARY names, or else that it finds.
    """
    made = _core.open_mpi(
        _mpi_plugin(),
        None if comm is None else comm.py2f(),
        _core.Options(timeout, staging_bytes, trace),
    )
    if comm is None and made.size == 1:
        _check_not_launched_as_several()
    return made
