"""Ties the results of a finished call to its inputs, with one node of PyTorch's graph.

The node's rule moves every gradient at once, with zeros for unused results, so that ranks which use
different results still make the same calls.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from . import _core, _dims
from ._core import Communicator, SequenceSplit
from ._paths import Path, leaf_at, nest
from ._types import Tree

Tensors = dict[Path, torch.Tensor]
# From the results' gradients, and the inputs that were saved, to the inputs' gradients.
Rule = Callable[[Tensors, Tensors], Tensors]


@contextlib.contextmanager
def backward_of(call: int) -> Iterator[None]:
    """Collectives in here fail unless all ranks are in the backward pass of that call."""
    outer = _core.set_backward_of(call)
    try:
        yield
    finally:
        _core.set_backward_of(outer)


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, call: Call, rule: Rule, saved: list[Path], *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        by_path = dict(zip(call.inputs, inputs, strict=True))
        ctx.rule, ctx.saved_paths, ctx.number = rule, saved, call.number
        ctx.result_paths = list(call.results)
        ctx.forms = {path: (x.shape, x.dtype, x.device) for path, x in by_path.items()}
        ctx.save_for_backward(*(by_path[path] for path in saved))
        return tuple(x.detach() for x in call.results.values())

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        incoming = dict(zip(ctx.result_paths, grads, strict=True))
        with backward_of(ctx.number):
            moved = ctx.rule(incoming, dict(zip(ctx.saved_paths, ctx.saved_tensors, strict=True)))
        # Autograd takes a new view for memory of its own, and would accumulate into it.
        for path, grad in moved.items():
            if path in incoming and torch._C._is_alias_of(grad, incoming[path]):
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


def _requires_grad(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and bool(leaf.requires_grad)


class Call:
    """The latest call, which was on `Tracked(tree)`, and its leaves that gradients flow through."""

    def __init__(
        self, comm: Communicator, tree: Tree, result: Tree, same_paths: bool = True
    ) -> None:
        """Without `same_paths`, the result's leaves need not be where the input's are."""
        self.number = comm._latest_collective()
        self.given = by_path(tree)
        leaves, self._structure = _core.flatten(result)
        self._leaves = dict(zip(self._structure.paths(), leaves, strict=True))
        self.results: Tensors = {p: x for p, x in self._leaves.items() if _requires_grad(x)}
        own = {path: x for path, x in self.given.items() if _requires_grad(x)}
        # Where only other ranks' leaves require grad, a placeholder keeps the node in this rank's
        # graph too.
        paths = self.results if same_paths else own or [()]
        self.inputs: Tensors = {
            path: own[path] if path in own else torch.empty(0, requires_grad=True) for path in paths
        }

    def pass_through(self, path: Path) -> None:
        self._leaves[path] = self.inputs.pop(path)
        del self.results[path]

    def attach(self, rule: Rule, save: Iterable[Path] = ()) -> Tree:
        if self.results:
            tied = _Node.apply(self, rule, list(save), *self.inputs.values())
            self._leaves.update(zip(self.results, tied, strict=True))
        return self._structure.unflatten(list(self._leaves.values()))


def by_path(tree: Tree) -> dict[Path, Any]:
    leaves, structure = _core.flatten(tree)
    return dict(zip(structure.paths(), leaves, strict=True))


def on(operation: Callable[..., Tree], leaves: dict[Path, Any], *args: Any, **kwargs: Any) -> Any:
    """An operation on leaves by path."""
    result = operation(nest(leaves), *args, **kwargs)
    return {path: leaf_at(result, path) for path in leaves}


def dims_of(tensors: Tensors, dim: Any) -> dict[Path, int | None]:
    return _dims.of_leaves(dim, {path: x.ndim for path, x in tensors.items()})


def rows_of(tensor: torch.Tensor, dim: int, ranges: list[range]) -> torch.Tensor:
    parts = [tensor.narrow(dim, rows.start, len(rows)) for rows in ranges or [range(0)]]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def from_rank_order(split: SequenceSplit) -> list[range]:
    """Where the sequence's rows are, in its order, when the ranks' parts lie end to end."""
    places, start = [], 0
    for rank in range(len(split.sizes)):
        for rows in split.ranges(rank):
            places.append((rows.start, start, start + len(rows)))
            start += len(rows)
    if places == sorted(places):
        return [range(split.length)]
    return [range(first, end) for _, first, end in sorted(places)]
