"""Which elements of a DTensor each rank holds, on every PyTorch from 2.6."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.distributed import device_mesh
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard

from . import _core, _placements

_OPS = {"sum": "sum", "avg": "mean", "min": "min", "max": "max"}

# For each sharded dim of the tensor, the mesh dims that split it, outermost first.
ShardOrder = tuple[tuple[int, tuple[int, ...]], ...]


def local_tensor(tensor: DTensor) -> torch.Tensor:
    local = tensor._local_tensor
    return local.wait() if isinstance(local, AsyncCollectiveTensor) else local


def stated_order(spec: DTensorSpec) -> ShardOrder | None:
    """None before PyTorch 2.10, which has no such field."""
    return getattr(spec, "shard_order", None)


def _shard_order(
    mesh_shape: Sequence[int], placements: Sequence[Placement], stated: ShardOrder | None
) -> ShardOrder | None:
    """None if a strided shard is no mere change of order, so that a rank holds several runs.

    FSDP over TP splits by the later mesh dim first. Its split factor is the number of parts that
    later mesh dims have made by then. Beside one, the order that PyTorch 2.10 states is wrong.
    """
    if stated is not None and not any(type(p) is _StridedShard for p in placements):
        return stated
    order: dict[int, list[int]] = {}
    for mesh_dim, placement in reversed(list(enumerate(placements))):
        if type(placement) in (Shard, _StridedShard):
            later = order.setdefault(placement.dim, [])
            parts = [math.prod(mesh_shape[d] for d in later[:i]) for i in range(len(later) + 1)]
            factor = getattr(placement, "split_factor", 1)
            if factor not in parts:
                return None
            later.insert(parts.index(factor), mesh_dim)
    return tuple((dim, tuple(mesh_dims)) for dim, mesh_dims in sorted(order.items()))


def _unknown(placement: Placement) -> ValueError:
    return ValueError(f"treecomm has no placement like {placement!r}")


@functools.lru_cache(maxsize=256)
def all_slices(mesh: DeviceMesh) -> list[Any]:
    """The nested ranks of `mesh`, and of its like on other ranks if it is a slice of a mesh."""
    if hasattr(mesh, "_rank_map"):  # From PyTorch 2.10.
        return list(mesh._layout.remap_to_tensor(mesh._rank_map).tolist())
    ranks = device_mesh._mesh_resources.get_root_mesh(mesh).mesh.flatten()
    places = mesh.mesh.long().clone().apply_(ranks.tolist().index)
    places -= places.min()
    # Each slice has the same pattern in the root, from the first place that no earlier one took.
    slices, taken = [], torch.zeros(len(ranks), dtype=torch.bool)
    while not taken.all():
        shifted = places + taken.byte().argmin()
        slices.append(ranks[shifted].tolist())
        taken[shifted] = True
    return slices


@functools.lru_cache(maxsize=1024)
def layout(
    mesh: DeviceMesh,
    placements: tuple[Placement, ...],
    stated: ShardOrder | None,
    entries: tuple[int, ...] | None = None,
    across_slices: bool = False,
) -> _core.Layout:
    """`entries` has the mesh entry of each of the communicator's ranks, if it is not that rank.

    With `across_slices`, a slice of a mesh gets a first dim along which its like are replicas.
    """
    order = _shard_order(mesh.shape, placements, stated)
    converted: list[_placements.Shard | _placements.Replicate | _placements.Partial] = []
    for placement in placements:
        if type(placement) is Shard or (type(placement) is _StridedShard and order is not None):
            converted.append(_placements.Shard(placement.dim))
        elif type(placement) is Replicate:
            converted.append(_placements.Replicate())
        elif type(placement) is Partial and placement.reduce_op in _OPS:
            converted.append(_placements.Partial(_OPS[placement.reduce_op]))
        else:
            raise _unknown(placement)
    added = across_slices and len(all_slices(mesh)) > 1
    if added:
        ranks = all_slices(mesh)
        converted.insert(0, _placements.Replicate())
    else:
        ranks = (mesh.mesh if entries is None else mesh.mesh.clone().apply_(entries.index)).tolist()
    shard_order = {
        dim: [d + added for d in mesh_dims]
        for dim, mesh_dims in order or ()
        if list(mesh_dims) != sorted(mesh_dims)
    }
    return _core.Layout(_core.Mesh(ranks), converted, shard_order)


def _chunk(runs: list[range], count: int, index: int) -> list[range]:
    """As `torch.chunk`, of the indices in these runs."""
    size = -(-sum(map(len, runs)) // count)
    start, chunk = size * index, []
    for run in runs:
        if part := run[max(start, 0) : max(start + size, 0)]:
            chunk.append(part)
        start -= len(run)
    return chunk


@functools.lru_cache(maxsize=4096)
def _held_runs(
    shape: tuple[int, ...],
    mesh_shape: tuple[int, ...],
    coordinate: tuple[int, ...],
    placements: tuple[Placement, ...],
    stated: ShardOrder | None,
) -> list[list[range]]:
    """For each dim of the whole, the runs of indices that the local tensor holds, in its order."""
    runs = [[range(size)] for size in shape]
    if (order := _shard_order(mesh_shape, placements, stated)) is not None:
        for dim, mesh_dims in order:
            for d in mesh_dims:
                runs[dim] = _chunk(runs[dim], mesh_shape[d], coordinate[d])
        return runs
    for placement, count, index in zip(placements, mesh_shape, coordinate, strict=True):
        if type(placement) is not Replicate:
            factor = getattr(placement, "split_factor", 1)
            pieces = [_chunk(runs[placement.dim], factor, i) for i in range(factor)]
            runs[placement.dim] = [run for piece in pieces for run in _chunk(piece, count, index)]
    return runs


def _runs_of(spec: DTensorSpec, coordinate: Sequence[int]) -> list[list[range]]:
    return _held_runs(
        spec.shape, spec.mesh.shape, tuple(coordinate), spec.placements, stated_order(spec)
    )


def local_shard(tensor: DTensor) -> torch.Tensor:
    """Of a rank in the mesh. PyTorch gives some empty shards the shape [0], which this corrects."""
    local = local_tensor(tensor)
    if local.numel() > 0:
        return local
    spec = tensor._spec
    sizes = [sum(map(len, of_dim)) for of_dim in _runs_of(spec, spec.mesh.get_coordinate())]
    return local.new_empty(sizes) if 0 in sizes else local


def local_boxes(tensor: DTensor) -> Iterator[tuple[torch.Tensor, tuple[int, ...]]]:
    """Views that make up the local tensor, each with its offset in the whole. None is empty."""
    spec = tensor._spec
    for placement in spec.placements:
        if placement.is_partial():
            raise ValueError(
                f"a DTensor that is {placement!r} holds terms, and transfer adds nothing; "
                "reduce it first with reshard or treecomm.torch.redistribute"
            )
        if type(placement) not in (Replicate, Shard, _StridedShard):
            raise _unknown(placement)
    if (coordinate := spec.mesh.get_coordinate()) is None:
        return
    runs = _runs_of(spec, coordinate)
    local, sizes = local_tensor(tensor), [sum(map(len, of_dim)) for of_dim in runs]
    if 0 in sizes and local.numel() == 0:
        return
    if list(local.shape) != sizes:
        raise ValueError(
            f"the DTensor's local shape is {list(local.shape)}, but {list(spec.placements)} gives "
            f"this rank {sizes} of {list(spec.shape)}; a treecomm.Part can state any box"
        )
    if all(len(of_dim) == 1 for of_dim in runs):
        yield local, tuple(of_dim[0].start for of_dim in runs)
        return
    starts = [itertools.accumulate(map(len, of_dim), initial=0) for of_dim in runs]
    for box in itertools.product(*map(zip, starts, runs)):
        view = local.detach()[tuple(slice(start, start + len(run)) for start, run in box)]
        yield view, tuple(run.start for _, run in box)
