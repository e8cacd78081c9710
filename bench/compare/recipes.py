"""The hand-written collectives of today's PyTorch programs, on the default process group.

Each does no more than its job needs, and overlaps its calls where that is possible.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Placement

_MAX_DIMS = 5


def _flatten(tree: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[Any, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten(value, (*path, key))
        else:
            yield (*path, key), value


def nested_broadcast(tree: dict[str, Any] | None) -> dict[str, Any]:
    """As in Megatron: pickled paths and dtypes, then a table of shapes and a buffer per dtype."""
    if tree is not None:
        groups: dict[torch.dtype, dict[tuple[str, ...], torch.Tensor]] = {}
        for path, tensor in _flatten(tree):
            groups.setdefault(tensor.dtype, {})[path] = tensor
        dist.broadcast_object_list([{dtype: list(group) for dtype, group in groups.items()}], 0)
        for group in groups.values():
            shapes = [[*x.shape] + [-1] * (_MAX_DIMS - x.ndim) for x in group.values()]
            dist.broadcast(torch.tensor(shapes), 0)
            dist.broadcast(torch.cat([x.reshape(-1) for x in group.values()]), 0)
        return tree

    box: list[Any] = [None]
    dist.broadcast_object_list(box, 0)
    result: dict[str, Any] = {}
    for dtype, paths in box[0].items():
        table = torch.empty(len(paths), _MAX_DIMS, dtype=torch.int64)
        dist.broadcast(table, 0)
        shapes = [[size for size in row if size >= 0] for row in table.tolist()]
        counts = [math.prod(shape) for shape in shapes]
        buffer = torch.empty(sum(counts), dtype=dtype)
        dist.broadcast(buffer, 0)
        for path, shape, part in zip(paths, shapes, buffer.split_with_sizes(counts), strict=True):
            node = result
            for key in path[:-1]:
                node = node.setdefault(key, {})
            node[path[-1]] = part.view(shape)
    return result


def broadcast_with_shape_check(tensor: torch.Tensor) -> torch.Tensor:
    """As in Cosmos: the shape, a new tensor if it differs, and the data."""
    shape = torch.tensor(tensor.shape)
    dist.broadcast(shape, 0)
    if (sizes := shape.tolist()) != list(tensor.shape):
        tensor = tensor.new_empty(sizes)
    dist.broadcast(tensor, 0)
    return tensor


def dict_mean(tree: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """As in DINOv3: sort the keys, stack, all-reduce and divide."""
    keys = sorted(tree)
    values = torch.stack([tree[key] for key in keys])
    dist.all_reduce(values)
    values /= dist.get_world_size()
    return dict(zip(keys, values.unbind(), strict=True))


def flat_mean(tree: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The same for tensors of several shapes, which are concatenated."""
    keys = sorted(tree)
    values = torch.cat([tree[key].reshape(-1) for key in keys])
    dist.all_reduce(values)
    values /= dist.get_world_size()
    parts = values.split_with_sizes([tree[key].numel() for key in keys])
    return {key: part.view(tree[key].shape) for key, part in zip(keys, parts, strict=True)}


def _gather_rows(tensor: torch.Tensor) -> list[torch.Tensor]:
    ranks = range(dist.get_world_size())
    dist.barrier()
    shape = torch.tensor(tensor.shape)
    shapes = [torch.empty_like(shape) for _ in ranks]
    dist.all_gather(shapes, shape)
    rows = [int(other[0]) for other in shapes]
    if lacking := max(rows) - len(tensor):
        tensor = torch.cat([tensor, tensor.new_zeros(lacking, *tensor.shape[1:])])
    padded = [torch.empty_like(tensor) for _ in ranks]
    dist.all_gather(padded, tensor)
    return [part[:count] for part, count in zip(padded, rows, strict=True)]


def ragged_gather(tree: dict[str, torch.Tensor]) -> list[dict[str, torch.Tensor]]:
    """As in DINOv3 and torchmetrics: a barrier, shapes, padding and a trim for each tensor."""
    parts = zip(*map(_gather_rows, tree.values()), strict=True)
    return [dict(zip(tree, values, strict=True)) for values in parts]


def balanced_sizes(length: int) -> list[int]:
    ranks = dist.get_world_size()
    return [length // ranks + (rank < length % ranks) for rank in range(ranks)]


def slice_and_gather(tree: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Each rank slices its rows and gathers them again. Gloo has no uneven all-gather."""
    rank = dist.get_rank()
    result, pending = {}, []
    for key, whole in tree.items():
        sizes = balanced_sizes(len(whole))
        local = whole.narrow(0, sum(sizes[:rank]), sizes[rank])
        result[key] = torch.empty_like(whole)
        parts = result[key].split_with_sizes(sizes)
        parts[rank].copy_(local)
        pending += [dist.broadcast(part, src, async_op=True) for src, part in enumerate(parts)]
    for work in pending:
        work.wait()
    return result


def ulysses_all_to_all(tree: dict[str, torch.Tensor], sizes: list[int]) -> dict[str, torch.Tensor]:
    """For each tensor, heads are sorted by rank and go through one uneven all-to-all."""
    ranks = len(sizes)
    result, pending = {}, []
    for key, local in tree.items():
        rows, heads, width = local.shape
        by_rank = local.view(rows, ranks, -1, width).transpose(0, 1).flatten(0, 1)
        result[key] = local.new_empty(sum(sizes), heads // ranks, width)
        pending.append(
            dist.all_to_all_single(result[key], by_rank, sizes, [rows] * ranks, async_op=True)
        )
    for work in pending:
        work.wait()
    return result


def redistribute_each(
    tree: dict[str, DTensor], placements: list[Placement], async_op: bool
) -> dict[str, DTensor]:
    result = {k: x.redistribute(placements=placements, async_op=async_op) for k, x in tree.items()}
    if async_op:
        for x in result.values():
            if wait := getattr(x._local_tensor, "wait", None):
                wait()
    return result
