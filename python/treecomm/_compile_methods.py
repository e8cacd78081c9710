"""What Dynamo traces in place of a communicator's methods. Each makes one call of an operator.

Arguments are checked when the graph runs, by the eager call, so that every rank gets the error.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from . import _compile_split
from ._arrays import _DTYPES, Spec
from ._compile_arguments import Encoder, map_leaves, name_of_dtype, refuse
from ._compile_operators import DEFAULTS
from ._compile_results import first_split_leaf
from ._compile_split import TracedSplit
from ._core import Communicator, SequenceSplit
from ._paths import Path, Prefix, _children, name_of, nest
from ._types import Layouts, Tree

# The options whose numbers may change from step to step.
_VARYING = ("sizes", "documents", "length", "weight")
# The options with a value that cannot be traced: the graph has no place for a later write or for a
# Work, and it must know the result's structure.
_REFUSED = {"async_op": True, "lists": "rows", "missing": "skip"}
_SHORT_DTYPE_NAMES = {long: short for short, long in _DTYPES.items()}


def rank(comm: Any) -> int:
    return int(guard_scalar(comm._traced.rank))


def size(comm: Any) -> int:
    return int(guard_scalar(comm._traced.size))


def device(comm: Any) -> str:
    return str(comm._traced.device)


def init_spec(spec: Spec, dtype: Any, shape: Iterable[int]) -> None:
    spec.dtype, spec.shape = dtype, tuple(shape)


class _Call:
    """Collects the arguments of one operator."""

    def __init__(self, operation: str, comm: Any, tree: Tree, options: dict[str, Any]) -> None:
        self._operation, self.comm, self._tree = operation, comm, tree
        if torch.compiler.is_exporting():
            refuse(f"{operation} for torch.export, since a communicator lives in one process")
        self.options = {}
        for name, value in options.items():
            if name in _REFUSED and value == _REFUSED[name]:
                refuse(f"{operation} with {name}={_REFUSED[name]!r}")
            if name == "async_op" or (name == "out" and value is None):
                continue
            if name == "out" or name not in DEFAULTS[operation]:
                refuse(f"{operation} with `{name}`")
            if value is not DEFAULTS[operation][name]:
                self.options[name] = value
        self.tensors: dict[Path, torch.Tensor] = {}
        self._sent = map_leaves(self._take_leaf, tree)

    def _take_leaf(self, path: Path, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            self.tensors[path] = leaf
            return leaf
        stays = self._operation not in ("all_reduce", "all_gather_concat")
        if leaf is None or (stays and isinstance(leaf, str | bytes | int | float)):
            return None
        kind = type(leaf).__name__
        refuse(f"{self._operation} of the {kind} at {name_of(path)}; make it a tensor")

    def text(self, encoder: Encoder, split: TracedSplit | None = None) -> str:
        grad_enabled = torch.is_grad_enabled()
        leaves = [
            (
                encoder.encode("tree", path),
                name_of_dtype(x.dtype),
                str(x.device),
                x.ndim,
                grad_enabled and x.requires_grad,
            )
            for path, x in self.tensors.items()
        ]
        tree = encoder.encode("tree", self._sent)
        options = [(k, encoder.encode(k, v, k in _VARYING)) for k, v in self.options.items()]
        place = rank(self.comm), size(self.comm), device(self.comm)
        nodes = tree, ("dict", *options), encoder.encode("split", split)
        return repr((*place, grad_enabled, tuple(leaves), *nodes))

    def run(self, split: TracedSplit | None = None, differentiable: bool = True) -> Tree:
        encoder = Encoder([self.comm._traced.number])
        text = self.text(encoder, split)
        kept = len(self.tensors) if differentiable else 0
        tensors = [x if i < kept else x.detach() for i, x in enumerate(encoder.tensors)]
        results = getattr(torch.ops.treecomm, self._operation)(text, tensors, encoder.numbers)
        by_path = {path: results[i] for i, path in enumerate(self.tensors)}
        return map_leaves(lambda path, leaf: by_path.get(path, leaf), self._tree)


def _split_of(call: _Call) -> TracedSplit:
    """The one that this `dispatch` returns."""
    options, ranks, text = call.options, size(call.comm), call.text(Encoder([]))
    if isinstance(options.get("split"), SequenceSplit | TracedSplit):
        split = _compile_split.traced(options["split"])
        split_dim = guard_scalar(options.get("seq_dim", split.dim))
        return split.along(first_split_leaf(text, split_dim)[1])
    index, dim = first_split_leaf(text, None)
    length = 0 if index < 0 else list(call.tensors.values())[index].shape[dim]
    order = options.get("order", "balanced")
    if "documents" in options:
        split = _compile_split.of_documents(options["documents"], ranks, dim, order)
        split.length = length  # The call fails if they differ, and the compiler knows this one.
        return split
    if "sizes" in options:
        return _compile_split.new(SequenceSplit, options["sizes"], dim)
    return TracedSplit(order, ranks, dim, length)


def dispatch(comm: Communicator, tree: Tree, dim: Any = ..., **options: Any) -> tuple[Tree, Any]:
    call = _Call("dispatch", comm, tree, {"dim": dim, **options})
    split = _split_of(call)
    return call.run(split), split


def undispatch(comm: Communicator, tree: Tree, split: Any, dim: Any = ..., **options: Any) -> Tree:
    return _Call("undispatch", comm, tree, {"split": split, "dim": dim, **options}).run()


def seq_to_heads(
    comm: Communicator,
    tree: Tree,
    split: Any,
    head_dim: int = 1,
    groups: int | None = None,
    **options: Any,
) -> Tree:
    options = {"split": split, "head_dim": head_dim, "groups": groups, **options}
    return _Call("seq_to_heads", comm, tree, options).run()


def heads_to_seq(
    comm: Communicator, tree: Tree, split: Any, head_dim: int = 1, **options: Any
) -> Tree:
    options = {"split": split, "head_dim": head_dim, **options}
    return _Call("heads_to_seq", comm, tree, options).run()


def all_gather_concat(comm: Communicator, tree: Tree, dim: int = 0, **options: Any) -> Tree:
    return _Call("all_gather_concat", comm, tree, {"dim": dim, **options}).run()


def all_reduce(
    comm: Communicator,
    tree: Tree,
    op: Tree = "sum",
    weight: Tree = None,
    missing: str = "error",
    **options: Any,
) -> Tree:
    options = {"op": op, "weight": weight, "missing": missing, **options}
    return _Call("all_reduce", comm, tree, options).run(differentiable=options.get("grad") is True)


def _without_functions(layouts: Layouts, tensors: dict[Path, torch.Tensor]) -> Layouts:
    prefix = Prefix(layouts)
    if not any([callable(value) for value in prefix.values.values()]):
        return layouts
    by_path = {}
    for path, x in tensors.items():
        value = prefix.at(path)
        dtype = _SHORT_DTYPE_NAMES[name_of_dtype(x.dtype)]
        by_path[path] = value(path, dtype, x.ndim) if callable(value) else value
    return nest(by_path)


def _as_spec(path: Path, leaf: Any) -> Any:
    return Spec(leaf.dtype, leaf.shape) if isinstance(leaf, torch.Tensor) else leaf


def _with_placeholders(comm: Communicator, tree: Tree, specs: Tree) -> Tree:
    """A rank outside the source mesh may pass None, but an operator's results follow its inputs."""

    def placeholder(path: Path, spec: Any) -> Any:
        if not isinstance(spec, Spec):
            return None
        name = name_of_dtype(spec.dtype)
        dtype = getattr(torch, _DTYPES.get(name, name))
        return torch.zeros([0] if len(spec.shape) else [], dtype=dtype, device=device(comm))

    def fill(path: Path, leaf: Any) -> Any:
        if leaf is not None:
            return leaf
        below = specs
        for key in path:
            below = (_children(below) or {}).get(key)
        return map_leaves(placeholder, below)

    return map_leaves(fill, tree)


def reshard(comm: Communicator, tree: Tree, src: Layouts, dst: Layouts, **options: Any) -> Tree:
    if options.get("global_shapes") is not None:
        options["global_shapes"] = map_leaves(_as_spec, options["global_shapes"])
        tree = _with_placeholders(comm, tree, options["global_shapes"])
    call = _Call("reshard", comm, tree, options)
    call.options["src"] = _without_functions(src, call.tensors)
    call.options["dst"] = _without_functions(dst, call.tensors)
    return call.run()
