"""What treecomm needs to know of PyTorch's process groups."""

import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from ._errors import make_error

# By default group, and then by ranks.
_mesh_groups: weakref.WeakKeyDictionary[Any, dict[tuple[int, ...], Any]] = (
    weakref.WeakKeyDictionary()
)


def _group_of_mesh(mesh: Any) -> Any:
    if mesh.get_coordinate() is None:
        raise make_error("this rank is not in the DeviceMesh", "INVALID_ARGUMENT")
    if mesh.ndim == 1:
        return mesh.get_group()
    if mesh.size() == dist.get_world_size():
        return dist.group.WORLD
    ranks = tuple(sorted(mesh.mesh.flatten().tolist()))
    groups = _mesh_groups.setdefault(dist.group.WORLD, {})
    if ranks not in groups:
        groups[ranks] = dist.new_group(ranks, use_local_synchronization=True)
    return groups[ranks]


def group_of(group: Any) -> Any:
    """The ProcessGroup for None, a ProcessGroup or a DeviceMesh."""
    if isinstance(group, dist.ProcessGroup):
        return group
    if isinstance(group, DeviceMesh):
        return _group_of_mesh(group)
    if group is None:
        if not dist.is_initialized():
            use_gpus = dist.is_nccl_available() and torch.cuda.is_available()
            if use_gpus:
                torch.cuda.set_device(dist.get_node_local_rank(fallback_rank=0))
            dist.init_process_group("cpu:gloo,cuda:nccl" if use_gpus else "gloo")
        return dist.group.WORLD
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        raise make_error("this rank is not in the group", "INVALID_ARGUMENT")
    raise TypeError(f"expected a ProcessGroup, a DeviceMesh or None, not {group!r}")


def choose_backend(group: Any, device: str | None) -> str:
    """The name of the group's backend that serves `device`: by default NCCL, if it has that."""
    config = dist.get_backend_config(group)
    backends = dict(pair.split(":") for pair in config.split(","))
    if device in (None, "cuda") and backends.get("cuda") == "nccl":
        return "nccl"
    if device in (None, "cpu") and backends.get("cpu") == "gloo":
        return "gloo"
    raise make_error(
        f"treecomm needs Gloo for 'cpu' or NCCL for 'cuda', and device={device!r} was asked of a "
        f"group with {config}",
        "INVALID_ARGUMENT",
    )


def gloo_backend(group: Any) -> Any:
    backend = group._get_backend(torch.device("cpu"))
    # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps it.
    return getattr(backend, "wrapped_pg", backend)


def nccl_arguments(group: Any) -> tuple[Any, ...]:
    """What `_core.open_nccl` takes, from `rank` to `allocate`."""
    rank, gpu = group.rank(), torch.cuda.current_device()
    store = dist.distributed_c10d._get_process_group_store(group)
    # Each rank counts its own starts, so that none reads the id of an earlier one.
    key = f"treecomm/id/{store.add(f'treecomm/starts/{rank}', 1)}"

    def share_id(mine: bytes) -> bytes:
        if rank == 0:
            store.set(key, mine)
        return bytes(store.get(key))

    def current_stream() -> int:
        return int(torch.cuda.current_stream(gpu).cuda_stream)

    def allocate(size: int) -> tuple[Any, int]:
        memory = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", gpu))
        return memory, memory.data_ptr()

    return rank, group.size(), gpu, share_id, current_stream, allocate
