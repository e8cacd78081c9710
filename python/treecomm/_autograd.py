"""Gradients through the operations that always have them. docs/gradients.md gives the rules.

A communicator hands a call over to the function of the same name here when a leaf requires grad, or
when this rank has nothing in a place where another's leaf may.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch

import treecomm
from treecomm import Communicator, Layout, Partial, Replicate, SequenceSplit, Shard

from . import _core, _dims, _heads
from ._graph import Call, Tensors, by_path, dims_of, from_rank_order, on, rows_of
from ._paths import Path, Prefix, nest
from ._types import Layouts, Timeout, Tree


def _line(comm: Communicator, placement: Shard | Partial) -> Layout:
    return Layout(treecomm.Mesh(list(range(comm.size))), [placement])


def dispatch(
    comm: Communicator,
    tree: Tree,
    *,
    dim: Any,
    lists: Any,
    check: bool,
    timeout: Timeout,
    **options: Any,
) -> tuple[Tree, SequenceSplit]:
    # Any warning has been given.
    options |= {"lists": lists or "tree"}
    dim = dim if options["split"] is None else _dims.beside_split(dim, ...)
    local, split = comm.dispatch(_core.Tracked(tree), dim, check=check, timeout=timeout, **options)
    call = Call(comm, tree, local)
    dims = dims_of(call.results, _dims.beside_split(dim, split.dim))

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        moved: Tensors = {}
        if rows := {path: grad for path, grad in grads.items() if dims[path] is not None}:
            along = nest({path: dims[path] for path in rows})
            moved |= on(comm.undispatch, rows, split, along, check=check, timeout=timeout)
        if whole := {path: grad for path, grad in grads.items() if dims[path] is None}:
            moved |= on(comm.all_reduce, whole, check=check, timeout=timeout)
        return moved

    return call.attach(rule), split


def undispatch(
    comm: Communicator, tree: Tree, *, split: SequenceSplit, dim: Any, lists: Any, **options: Any
) -> Tree:
    whole = comm.undispatch(_core.Tracked(tree), split, dim, lists=lists or "tree", **options)
    call = Call(comm, tree, whole)
    dims = dims_of(call.results, split.dim if dim is ... else dim)

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        mine = split.ranges(comm.rank)
        # `dispatch` will add up the ranks' shares of a leaf that is left whole.
        return {
            path: grad / comm.size if (d := dims[path]) is None else rows_of(grad, d, mine)
            for path, grad in grads.items()
        }

    return call.attach(rule)


def _own_part(whole: torch.Tensor, shape: torch.Size, dim: int, rows: slice) -> torch.Tensor:
    """Those rows without their padding, and zeros for the rows that were dropped."""
    kept = whole[(slice(None),) * (dim % whole.ndim) + (rows,)][tuple(map(slice, shape))]
    part = whole.new_zeros(shape)
    part[tuple(map(slice, kept.shape))] = kept
    return part


def all_gather_concat(
    comm: Communicator, tree: Tree, *, dim: int, lists: Any, timeout: Timeout, **options: Any
) -> Tree:
    options |= {"lists": lists or "tree", "timeout": timeout}
    call = Call(comm, tree, comm.all_gather_concat(_core.Tracked(tree), dim, **options))
    shapes = {path: x.shape for path, x in call.inputs.items()}
    # 0-d tensors were stacked, and shape [0] stood for nothing, whatever the dim.
    rows = {p: shape[dim] if len(shape) > 1 else shape.numel() for p, shape in shapes.items()}
    interleaves = options["order"] == "interleaved"
    rearranges = interleaves or options["length"] is not None or options["pad"] is not None

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        sizes = on(comm.all_gather_concat, rows, timeout=timeout)
        dims = {path: dim if grad.ndim > 1 else 0 for path, grad in grads.items()}
        if not rearranges:
            dst = nest({path: _line(comm, Shard(dims[path], sizes[path])) for path in grads})
            return dict(on(comm.reshard, grads, _line(comm, Partial()), dst, timeout=timeout))
        parts = {}
        for path, whole in on(comm.all_reduce, grads, timeout=timeout).items():
            start = sum(sizes[path][: comm.rank])
            mine = slice(comm.rank, None, comm.size) if interleaves else slice(start, None)
            if not shapes[path]:
                parts[path] = whole[start].clone()
            elif shapes[path].numel():
                parts[path] = _own_part(whole, shapes[path], dims[path], mine)
        return parts

    return call.attach(rule)


def seq_to_heads(
    comm: Communicator,
    tree: Tree,
    *,
    split: SequenceSplit,
    head_dim: int,
    seq_dim: int | None,
    check: bool,
    timeout: Timeout,
    **options: Any,
) -> Tree:
    shared: dict[str, Any] = {"seq_dim": seq_dim, "timeout": timeout}
    result = comm.seq_to_heads(
        _core.Tracked(tree), split, head_dim, check=check, **shared, **options
    )
    call = Call(comm, tree, result)
    counts = {p: x.shape[head_dim] for p, x in call.given.items() if getattr(x, "ndim", 0)}
    dealing = options["groups"], options["queries"], options["query_heads"]

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        dealt = _heads.deal(counts, comm.size, *dealing)
        # An unchecked call knows the other ranks' counts only if all are equal.
        uneven = any(len(set(map(len, dealt[path]))) > 1 for path in grads)
        joined: Tensors = on(
            comm.heads_to_seq, grads, split, head_dim, check=check or uneven, **shared
        )
        for path, grad in joined.items():
            if grad.shape[head_dim] != counts[path]:
                joined[path] = _add_repeats(grad, head_dim, list(itertools.chain(*dealt[path])))
        return joined

    return call.attach(rule)


def _add_repeats(grad: torch.Tensor, dim: int, heads: list[int]) -> torch.Tensor:
    """`heads`, which are sorted, say whose gradient each entry of `dim` is."""
    repeats = [len(list(run)) for _, run in itertools.groupby(heads)]
    if min(repeats) == max(repeats):
        return grad.unflatten(dim, (len(repeats), repeats[0])).sum(dim % grad.ndim + 1)
    return torch.cat([run.sum(dim, keepdim=True) for run in grad.split(repeats, dim)], dim)


def heads_to_seq(
    comm: Communicator,
    tree: Tree,
    *,
    split: SequenceSplit,
    head_dim: int,
    heads: list[int] | None,
    seq_dim: int | None,
    check: bool,
    timeout: Timeout,
    **options: Any,
) -> Tree:
    split = split if seq_dim is None else split.along(seq_dim)
    result = comm.heads_to_seq(
        _core.Tracked(tree), split, head_dim, heads=heads, check=check, timeout=timeout, **options
    )
    call = Call(comm, tree, result)
    mine = {path: x.shape[head_dim] for path, x in call.inputs.items()}
    declared = list(heads) if heads else None

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        if check and not declared:
            counts = on(comm.all_gather_concat, mine, timeout=timeout)
        else:
            counts = {path: declared or [count] * comm.size for path, count in mine.items()}
        if all(min(each) == max(each) > 0 for each in counts.values()):
            even = {"groups": comm.size, "check": check, "timeout": timeout}
            return dict(on(comm.seq_to_heads, grads, split, head_dim, **even))
        # No count of groups need give these shares.
        src = _line(comm, Shard(split.dim, split.sizes))
        dst = {path: _line(comm, Shard(head_dim, each)) for path, each in counts.items()}
        moved = on(comm.reshard, grads, src, nest(dst), timeout=timeout)
        order = from_rank_order(split)
        return {path: rows_of(grad, split.dim, order) for path, grad in moved.items()}

    return call.attach(rule)


class _RecordedLayouts:
    """Remembers what layout functions returned, which may have changed by the backward pass."""

    def __init__(self, layouts: Layouts, tree: Tree) -> None:
        if isinstance(layouts, str):
            layouts = _core.parse_layouts(layouts, tree)
        self._prefix = Prefix(layouts)
        self._returned: dict[Path, Layout | None] = {}
        self.argument = layouts
        if any(map(callable, self._prefix.values.values())):
            values = self._prefix.values.items()
            self.argument = nest({p: self._record if callable(v) else v for p, v in values})

    def _record(self, path: Path, dtype: str, ndim: int) -> Layout | None:
        self._returned[path] = self._prefix.at(path)(path, dtype, ndim)
        return self._returned[path]

    def at(self, path: Path) -> Layout | None:
        value: Layout | None = self._prefix.at(path)
        return self._returned.get(path) if callable(value) else value


def _partial_dims(layout: Layout, *ops: str) -> list[int]:
    return [i for i, p in enumerate(layout.placements) if isinstance(p, Partial) and p.op in ops]


def _replace_partials(layout: Layout, extremes: Partial | Replicate) -> Layout:
    """Replicate in place of sums and means, and `extremes` in place of min and max."""
    placements = [
        p if not isinstance(p, Partial) else extremes if p.op in ("min", "max") else Replicate()
        for p in layout.placements
    ]
    return Layout(layout.mesh, placements, layout.shard_order)


def _averaged_over(layout: Layout) -> int:
    return math.prod(layout.mesh.shape[i] for i in _partial_dims(layout, "mean"))


def _shares_of_extremes(
    comm: Communicator, parts: Tensors, src: dict[Path, Layout], timeout: Timeout
) -> Tensors:
    """As `torch.amax` has it: the ranks that gave a value share its gradient equally."""
    terms = nest({path: src[path] for path in parts})
    whole = nest({path: _replace_partials(src[path], Replicate()) for path in parts})
    summed = nest({path: _replace_partials(src[path], Partial()) for path in parts})
    nothing = dict.fromkeys(parts)
    mine = {path: x for path, x in parts.items() if comm.rank in src[path].mesh}
    best = on(comm.reshard, nothing | mine, terms, whole, timeout=timeout)
    gave = {path: (x == best[path]).int() for path, x in mine.items()}
    ties = on(comm.reshard, nothing | gave, summed, whole, timeout=timeout)
    return {path: gave[path].to(x.dtype) / ties[path] for path, x in mine.items()}


def reshard(
    comm: Communicator,
    tree: Tree,
    *,
    src: Layouts,
    dst: Layouts,
    global_shapes: Tree,
    check: bool,
    timeout: Timeout,
    **options: Any,
) -> Tree:
    before, after = _RecordedLayouts(src, tree), _RecordedLayouts(dst, tree)
    summation = {name: options[name] for name in ("deterministic", "fast_halves", "any_order")}
    result = comm.reshard(
        _core.Tracked(tree),
        before.argument,
        after.argument,
        global_shapes=global_shapes,
        check=check,
        timeout=timeout,
        **options,
    )
    call = Call(comm, tree, result)
    sources: dict[Path, Layout] = {}
    targets: dict[Path, Layout] = {}
    for path in list(call.inputs):
        source, target = before.at(path), after.at(path)
        if source is None or target is None:
            call.pass_through(path)
        else:
            sources[path], targets[path] = source, target
    shapes = None
    if global_shapes is not None:
        declared = by_path(global_shapes)
        shapes = nest({p: treecomm.Spec(declared[p].dtype, declared[p].shape) for p in sources})

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        moved: Tensors = on(
            comm.reshard,
            grads,
            nest({path: _replace_partials(x, Partial()) for path, x in targets.items()}),
            nest({path: _replace_partials(x, Replicate()) for path, x in sources.items()}),
            global_shapes=shapes,
            check=check,
            timeout=timeout,
            **summation,
        )
        shares = _shares_of_extremes(comm, saved, sources, timeout) if saved else {}
        mine = {path: grad for path, grad in moved.items() if comm.rank in sources[path].mesh}
        for path in mine:
            if (scale := _averaged_over(targets[path]) / _averaged_over(sources[path])) != 1:
                mine[path] = mine[path] * scale
            if path in shares:
                mine[path] = mine[path] * shares[path]
        return mine

    return call.attach(rule, [p for p, x in sources.items() if _partial_dims(x, "min", "max")])
