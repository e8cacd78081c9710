"""The workloads: each rank's input, the right result, and the ways to get from one to the other."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import treecomm
import treecomm.torch
from torch import bfloat16, float32, int32, int64
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from . import peers, recipes
from .contender import Contender
from .values import Filler, shrunk, state_dict_shapes, vlm_batch, vlm_text


@dataclass(frozen=True)
class Job:
    """One rank's view of a workload."""

    # This rank's input and the right result, for the nth call of a contender.
    case: Callable[[int], tuple[Any, Any]]
    with_treecomm: Callable[[treecomm.Communicator, Any], Any]
    baselines: list[Contender]
    # From treecomm's result to plain tensors.
    unload: Callable[[Any], Any] = lambda tree: tree


def _fixed(tree: Any, expected: Any) -> Callable[[int], tuple[Any, Any]]:
    return lambda step: (tree, expected)


def _broadcast(tree_at: Callable[[int], dict[str, Any]]) -> Job:
    def case(step: int) -> tuple[Any, Any]:
        tree = tree_at(step)
        return tree if dist.get_rank() == 0 else None, tree

    baselines = [Contender("recipe", recipes.nested_broadcast), *peers.broadcast()]
    return Job(case, lambda comm, tree: comm.broadcast(tree), baselines)


def _vlm_batch(shrink: int) -> Job:
    batch = vlm_batch(Filler(), shrink)
    return _broadcast(lambda step: batch)


def _vlm_varying(shrink: int) -> Job:
    batch = vlm_batch(Filler(), shrink)
    # 2,048 lengths around vlm_batch's, in a scattered order.
    return _broadcast(
        lambda step: batch | {"text": vlm_text(Filler(step), 1024 + step * 1259 % 2048)}
    )


def _tiny_tree(shrink: int) -> Job:
    fill, dtypes = Filler(), (float32, int64, bfloat16, int32)
    tree = {
        f"group{i}": {f"field{j}": fill.bits(dtypes[j % 4], 16) for j in range(8)} for i in range(8)
    }
    return _broadcast(lambda step: tree)


def _state_dict(shrink: int) -> Job:
    fill = Filler()
    tree = {key: fill.bits(bfloat16, *shape) for key, shape in state_dict_shapes(shrink).items()}
    return _broadcast(lambda step: tree)


def _shape_check(shrink: int) -> Job:
    length = shrunk(512, shrink)
    latent = Filler().bits(float32, 16, length, 64)
    mine = latent if dist.get_rank() == 0 else torch.zeros(8, length, 64)
    recipe = Contender(
        "recipe", lambda tree: {"latent": recipes.broadcast_with_shape_check(tree["latent"])}
    )
    return Job(
        _fixed({"latent": mine}, {"latent": latent}),
        lambda comm, tree: comm.broadcast(tree),
        [recipe, *peers.broadcast()],
    )


def _mean(expected: dict[str, torch.Tensor], recipe: Callable[[Any], Any]) -> Job:
    offset = 2 * dist.get_rank() - (dist.get_world_size() - 1)
    return Job(
        _fixed({key: value + offset for key, value in expected.items()}, expected),
        lambda comm, tree: comm.all_reduce(tree, "mean"),
        [Contender("recipe", recipe), *peers.mean()],
    )


def _metrics(shrink: int) -> Job:
    return _mean({f"metric{i}": torch.tensor(i + 0.5) for i in range(32)}, recipes.dict_mean)


def _gradients(shrink: int) -> Job:
    fill, shapes = Filler(), state_dict_shapes(shrink)
    means = {key: fill.whole_numbers(bfloat16, *shape) for key, shape in shapes.items()}
    return _mean(means, recipes.flat_mean)


def _all_gather(tree_of: Callable[[Filler, int], dict[str, torch.Tensor]]) -> Job:
    trees = [tree_of(Filler(rank), rank) for rank in range(dist.get_world_size())]
    return Job(
        _fixed(trees[dist.get_rank()], trees),
        lambda comm, tree: comm.all_gather(tree),
        [Contender("recipe", recipes.ragged_gather), *peers.all_gather()],
    )


def _detections(shrink: int) -> Job:
    return _all_gather(
        lambda fill, rank: {
            "boxes": fill.bits(float32, 100 + 37 * rank, 4),
            "scores": fill.bits(float32, 100 + 37 * rank),
            "labels": fill.bits(int64, 100 + 37 * rank),
        }
    )


def _features(shrink: int) -> Job:
    rows = shrunk(5000, shrink)
    return _all_gather(lambda fill, rank: {"features": fill.bits(float32, rows + 13 * rank, 768)})


def _sequence(shrink: int) -> Job:
    """Ranks have different values, so that the result shows which rows each one took."""
    length = shrunk(16384, shrink) + 1
    sizes = recipes.balanced_sizes(length)
    trees = [
        {
            "hidden": fill.bits(bfloat16, length, 1024),
            "rotary": fill.bits(bfloat16, length, 128),
            "positions": fill.bits(int64, length),
        }
        for fill in map(Filler, range(len(sizes)))
    ]
    joined = {
        key: torch.cat([tree[key].split_with_sizes(sizes)[r] for r, tree in enumerate(trees)])
        for key in trees[0]
    }
    return Job(
        _fixed(trees[dist.get_rank()], joined),
        lambda comm, tree: comm.undispatch(*comm.dispatch(tree)),
        [Contender("recipe", recipes.slice_and_gather)],
    )


def _qkv(shrink: int) -> Job:
    fill, length, rank = Filler(), shrunk(4096, shrink) + 1, dist.get_rank()
    heads = {"q": 32, "k": 8, "v": 8}
    whole = {key: fill.bits(bfloat16, length, count, 128) for key, count in heads.items()}
    sizes = recipes.balanced_sizes(length)
    split = treecomm.SequenceSplit(sizes)
    return Job(
        _fixed(
            {key: x.split_with_sizes(sizes)[rank] for key, x in whole.items()},
            {key: x.chunk(len(sizes), 1)[rank] for key, x in whole.items()},
        ),
        lambda comm, tree: comm.seq_to_heads(tree, split),
        [Contender("recipe", partial(recipes.ulysses_all_to_all, sizes=sizes))],
    )


def _reshard(count: int, side: int, src: Placement, dst: Placement, shrink: int) -> Job:
    """DTensors go in and come out, for treecomm too."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    mesh = init_device_mesh("cpu", (ranks,))
    fill, side = Filler(), ranks * shrunk(side // ranks, shrink)
    make = fill.whole_numbers if src.is_partial() else fill.bits

    def part(whole: torch.Tensor, placement: Placement) -> torch.Tensor:
        if isinstance(placement, Shard):
            return whole.chunk(ranks, placement.dim)[rank]
        if isinstance(placement, Partial):
            return whole + (ranks - 1) * whole.T if rank == 0 else -whole.T.contiguous()
        return whole

    def unload(tree: dict[str, DTensor]) -> Any:
        return {key: x.to_local().clone() for key, x in tree.items() if x.placements == (dst,)}

    wholes = {f"weight{i}": make(float32, side, side) for i in range(count)}
    return Job(
        _fixed(
            {key: DTensor.from_local(part(x, src), mesh, [src]) for key, x in wholes.items()},
            {key: part(x, dst) for key, x in wholes.items()},
        ),
        lambda comm, tree: treecomm.torch.redistribute(tree, placements=[dst], comm=comm),
        [
            Contender(
                name,
                partial(recipes.redistribute_each, placements=[dst], async_op=async_op),
                unload=unload,
            )
            for name, async_op in (("DTensor", False), ("DTensor, async", True))
        ],
        unload,
    )


# Each takes the number that divides its large dims.
WORKLOADS: dict[str, Callable[[int], Job]] = {
    "vlm_batch": _vlm_batch,
    "vlm_varying": _vlm_varying,
    "tiny_tree": _tiny_tree,
    "state_dict": _state_dict,
    "shape_check": _shape_check,
    "metrics": _metrics,
    "gradients": _gradients,
    "detections": _detections,
    "features": _features,
    "sequence": _sequence,
    "qkv": _qkv,
    "rows_to_columns": partial(_reshard, 1, 2048, Shard(0), Shard(1)),
    "rows_to_all": partial(_reshard, 1, 2048, Shard(0), Replicate()),
    "partial_to_rows": partial(_reshard, 1, 2048, Partial(), Shard(0)),
    "many_shards": partial(_reshard, 64, 256, Shard(0), Replicate()),
}
