"""Gradients through the operations that have them. docs/gradients.md gives the rules.

A communicator hands a call over to the function of the same name here when a leaf requires grad, or
when this rank has nothing in a place where another's leaf may. That runs the operation, and ties
all results to the inputs with one node of the graph. The node's rule moves every gradient at once,
with zeros for unused results, so that ranks which use different results still make the same calls.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.autograd.function import once_differentiable

import treecomm
from treecomm import Communicator, Layout, Partial, Replicate, SequenceSplit, Shard

from . import _core
from ._paths import Path, Prefix, leaf_at, nest
from ._types import Layouts, Timeout, Tree

Tensors = dict[Path, torch.Tensor]
# From the results' gradients, and the inputs that were saved, to the inputs' gradients.
Rule = Callable[[Tensors, Tensors], Tensors]


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, rule: Rule, results: Tensors, saved: list[Path], *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        by_path = dict(zip(results, inputs, strict=True))
        ctx.rule, ctx.saved_paths = rule, saved
        ctx.forms = {path: (x.shape, x.dtype, x.device) for path, x in by_path.items()}
        ctx.save_for_backward(*(by_path[path] for path in saved))
        return tuple(x.detach() for x in results.values())

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        incoming = dict(zip(ctx.forms, grads, strict=True))
        moved = ctx.rule(incoming, dict(zip(ctx.saved_paths, ctx.saved_tensors, strict=True)))
        # Autograd takes a new view for memory of its own, and would accumulate into it.
        for path, grad in moved.items():
            if torch._C._is_alias_of(grad, incoming[path]):
                moved[path] = grad.clone()
        # A placeholder need not have its leaf's shape or dtype, and a GPU communicator takes host
        # tensors too.
        fitted = (
            moved[path].reshape(shape).to(device)
            if path in moved and shape.numel()
            else torch.zeros(shape, dtype=dtype, device=device)
            for path, (shape, dtype, device) in ctx.forms.items()
        )
        return None, None, None, *fitted


class _Call:
    """A finished call on `Tracked(tree)`, and the leaves of it that gradients flow through."""

    def __init__(self, tree: Tree, result: Tree) -> None:
        given = _by_path(tree)
        leaves, self._structure = _core.flatten(result)
        self._leaves = dict(zip(self._structure.paths(), leaves, strict=True))
        self.inputs: Tensors = {}
        for path, leaf in self._leaves.items():
            if isinstance(leaf, torch.Tensor) and leaf.requires_grad:
                mine = given.get(path)
                if not isinstance(mine, torch.Tensor) or not mine.requires_grad:
                    # Only other ranks' do. This keeps the node in this rank's graph too.
                    mine = torch.empty(0, requires_grad=True)
                self.inputs[path] = mine

    def pass_through(self, path: Path) -> None:
        self._leaves[path] = self.inputs.pop(path)

    def attach(self, rule: Rule, save: Iterable[Path] = ()) -> Tree:
        if self.inputs:
            results = {path: self._leaves[path] for path in self.inputs}
            tied = _Node.apply(rule, results, list(save), *self.inputs.values())
            self._leaves.update(zip(results, tied, strict=True))
        return self._structure.unflatten(list(self._leaves.values()))


def _by_path(tree: Tree) -> dict[Path, Any]:
    leaves, structure = _core.flatten(tree)
    return dict(zip(structure.paths(), leaves, strict=True))


def _on(operation: Callable[..., Tree], leaves: dict[Path, Any], *args: Any, **kwargs: Any) -> Any:
    """An operation on leaves by path."""
    result = operation(nest(leaves), *args, **kwargs)
    return {path: leaf_at(result, path) for path in leaves}


def _line(comm: Communicator, placement: Shard | Partial) -> Layout:
    return Layout(treecomm.Mesh(list(range(comm.size))), [placement])


def _rows(tensor: torch.Tensor, dim: int, ranges: list[range]) -> torch.Tensor:
    parts = [tensor.narrow(dim, rows.start, len(rows)) for rows in ranges or [range(0)]]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def dispatch(
    comm: Communicator, tree: Tree, *, check: bool, timeout: Timeout, **options: Any
) -> tuple[Tree, SequenceSplit]:
    local, split = comm.dispatch(_core.Tracked(tree), check=check, timeout=timeout, **options)

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        return dict(_on(comm.undispatch, grads, split, check=check, timeout=timeout))

    return _Call(tree, local).attach(rule), split


def undispatch(comm: Communicator, tree: Tree, *, split: SequenceSplit, **options: Any) -> Tree:
    whole = comm.undispatch(_core.Tracked(tree), split, **options)

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        mine = split.ranges(comm.rank)
        return {path: _rows(grad, split.dim, mine) for path, grad in grads.items()}

    return _Call(tree, whole).attach(rule)


def all_gather_concat(
    comm: Communicator, tree: Tree, *, dim: int, timeout: Timeout, **options: Any
) -> Tree:
    call = _Call(tree, comm.all_gather_concat(_core.Tracked(tree), dim, timeout=timeout, **options))
    # 0-d tensors were stacked, and shape [0] stood for nothing, whatever the dim.
    rows = {p: x.shape[dim] if x.ndim > 1 else x.numel() for p, x in call.inputs.items()}

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        sizes = _on(comm.all_gather_concat, rows, timeout=timeout)
        dst = {p: _line(comm, Shard(dim if g.ndim > 1 else 0, sizes[p])) for p, g in grads.items()}
        return dict(_on(comm.reshard, grads, _line(comm, Partial()), nest(dst), timeout=timeout))

    return call.attach(rule)


def _dealt_evenly(heads: int, groups: int, ranks: int) -> bool:
    return groups % ranks == 0 or (groups < ranks and (heads == groups or heads % ranks == 0))


def seq_to_heads(
    comm: Communicator,
    tree: Tree,
    *,
    split: SequenceSplit,
    head_dim: int,
    groups: int | None,
    check: bool,
    timeout: Timeout,
    **options: Any,
) -> Tree:
    result = comm.seq_to_heads(
        _core.Tracked(tree), split, head_dim, groups, check=check, timeout=timeout, **options
    )
    call = _Call(tree, result)
    heads = {path: x.shape[head_dim] for path, x in call.inputs.items()}
    if not check:  # The way back knows the other ranks' counts only if all are equal.
        arrays = [x for x in _core.flatten(tree)[0] if getattr(x, "ndim", 0)]
        groups = groups or min(x.shape[head_dim] for x in arrays)
        check = not all(_dealt_evenly(count, groups, comm.size) for count in heads.values())

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        joined: Tensors = _on(
            comm.heads_to_seq, grads, split, head_dim, check=check, timeout=timeout
        )
        for path, grad in joined.items():
            if grad.shape[head_dim] != heads[path]:  # A run of ranks shared each head.
                dim, copies = head_dim % grad.ndim, grad.shape[head_dim] // heads[path]
                joined[path] = grad.unflatten(dim, (heads[path], copies)).sum(dim + 1)
        return joined

    return call.attach(rule)


def _from_rank_order(split: SequenceSplit) -> list[range]:
    """Where the sequence's rows are, in its order, when the ranks' parts lie end to end."""
    places, start = [], 0
    for rank in range(len(split.sizes)):
        for rows in split.ranges(rank):
            places.append((rows.start, start, start + len(rows)))
            start += len(rows)
    if places == sorted(places):
        return [range(split.length)]
    return [range(first, end) for _, first, end in sorted(places)]


def heads_to_seq(
    comm: Communicator,
    tree: Tree,
    *,
    split: SequenceSplit,
    head_dim: int,
    heads: list[int] | None,
    check: bool,
    timeout: Timeout,
    **options: Any,
) -> Tree:
    result = comm.heads_to_seq(
        _core.Tracked(tree), split, head_dim, heads=heads, check=check, timeout=timeout, **options
    )
    call = _Call(tree, result)
    mine = {path: x.shape[head_dim] for path, x in call.inputs.items()}
    declared = list(heads) if heads else None

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        if check and not declared:
            counts = _on(comm.all_gather_concat, mine, timeout=timeout)
        else:
            counts = {path: declared or [count] * comm.size for path, count in mine.items()}
        if all(min(each) == max(each) > 0 for each in counts.values()):
            even = {"groups": comm.size, "check": check, "timeout": timeout}
            return dict(_on(comm.seq_to_heads, grads, split, head_dim, **even))
        # No count of groups need give these shares.
        src = _line(comm, Shard(split.dim, split.sizes))
        dst = {path: _line(comm, Shard(head_dim, each)) for path, each in counts.items()}
        moved = _on(comm.reshard, grads, src, nest(dst), timeout=timeout)
        order = _from_rank_order(split)
        return {path: _rows(grad, split.dim, order) for path, grad in moved.items()}

    return call.attach(rule)


class _RecordedLayouts:
    """Remembers what layout functions returned, which may have changed by the backward pass."""

    def __init__(self, layouts: Layouts) -> None:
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
    best = _on(comm.reshard, nothing | mine, terms, whole, timeout=timeout)
    gave = {path: (x == best[path]).int() for path, x in mine.items()}
    ties = _on(comm.reshard, nothing | gave, summed, whole, timeout=timeout)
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
    before, after = _RecordedLayouts(src), _RecordedLayouts(dst)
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
    call = _Call(tree, result)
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
        declared = _by_path(global_shapes)
        shapes = nest({p: treecomm.Spec(declared[p].dtype, declared[p].shape) for p in sources})

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        moved: Tensors = _on(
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
