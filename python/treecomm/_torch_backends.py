"""Starts a backend among the ranks of a group, through a store of their own."""

import functools
import logging
from typing import Any

import torch
import torch.distributed as dist

from . import _arrays, _core, _gloo
from ._errors import Error, make_error
from ._torch_groups import Group

_log = logging.getLogger("treecomm")

# For ranks that have all come. A network that NCCL can use may be closed to Gloo.
_CONTROL_SECONDS = 60.0


def _open_transport(
    group: Group, store: Any, seconds: float, shared_memory: bool
) -> _core.HostTransport:
    # The transport and its splits keep this function, and so the server that they connect through.
    def connect(*arguments: Any, server: Any = group.server) -> tuple[Any, Any]:
        return _gloo.connect(store, *arguments)

    transport = _core.open_gloo(seconds, shared_memory, group.rank, len(group.ranks), connect)
    if transport.shared_memory_failure:
        _log.warning(
            "treecomm uses Gloo for all ranks, which is slower than shared memory: %s. "
            "TREECOMM_SHM=0 chooses Gloo without this message.",
            transport.shared_memory_failure,
        )
    return transport


def open_gloo(
    group: Group, store: Any, options: _core.Options, shared_memory: bool
) -> _core.Communicator:
    return _open_transport(group, store, options.timeout, shared_memory).to_communicator(options)


def _meet(group: Group, store: Any, seconds: float) -> None:
    """Rank 0 waits for each of the others, and they wait for it."""
    polling = _gloo.PollingStore(store, seconds, cancelled=bool)
    try:
        if group.rank == 0:
            polling.wait([str(rank) for rank in range(1, len(group.ranks))])
        store.set(str(group.rank), "1")
        polling.wait(["0"])
    except TimeoutError as error:
        why = f"not every rank came within {seconds:g}s: {error}"
        raise make_error(why, "DEADLINE_EXCEEDED") from None


def _open_control(
    group: Group, store: Any, seconds: float, shared_memory: bool
) -> _core.HostTransport | None:
    """What ranks agree over. None on every rank if any cannot connect."""
    _meet(group, dist.PrefixStore("came", store), seconds)
    control = None
    try:
        patience = min(seconds, _CONTROL_SECONDS)
        control = _open_transport(group, dist.PrefixStore("gloo", store), patience, shared_memory)
    except Error as error:
        store.set("no control", f"on rank {group.rank}, {error}")
    _meet(group, dist.PrefixStore("tried", store), seconds + _CONTROL_SECONDS)
    if not store.check(["no control"]):
        return control
    if group.rank == 0:
        _log.warning(
            "treecomm agrees over NCCL, so every checked call waits for the GPU: %s. "
            "GLOO_SOCKET_IFNAME names the network for Gloo.",
            store.get("no control").decode(),
        )
    return None


def _empty(gpu: int, size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", gpu))


def _allocate(gpu: int, size: int) -> tuple[Any, int]:
    memory = _empty(gpu, size)
    _arrays.blocks[memory.data_ptr()] = memory
    return memory, memory.data_ptr()


def open_nccl(
    group: Group, store: Any, options: _core.Options, shared_memory: bool, plugin: str
) -> _core.Communicator:
    gpu = torch.cuda.current_device() if group.gpu is None else group.gpu

    def share_id(mine: bytes) -> bytes:
        if group.rank == 0:
            store.set("id", mine)
        return bytes(store.get("id"))

    return _core.open_nccl(
        plugin,
        options,
        group.rank,
        len(group.ranks),
        gpu,
        share_id,
        lambda: int(torch.cuda.current_stream(gpu).cuda_stream),
        functools.partial(_allocate, gpu),
        _open_control(group, store, options.timeout, shared_memory),
    )
