"""The results that an operator promises to the compiler, from this rank's arguments alone.

Sizes may be symbolic, so nothing here compares them: that would tie a graph to one length.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from . import _core, _dims, _heads, _keys
from ._arrays import Spec
from ._compile_arguments import Description, decode, parse
from ._compile_split import balanced_size
from ._core import Layout
from ._errors import Error
from ._paths import Path, Prefix
from ._placements import Partial, Shard
from ._types import Layouts

Shapes = dict[Path, list[int]]
Options = dict[str, Any]
# These are ignored here. The call itself raises an error, on every rank, and returns nothing.
_BAD_ARGUMENTS = (Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Result(NamedTuple):
    shape: list[int]
    dtype: torch.dtype
    device: str


def _resized(shape: list[int], dim: int | None, size: int) -> list[int]:
    resized = list(shape)
    if dim is not None:
        resized[dim] = size
    return resized


def _sequence_dim(options: Options) -> int:
    return int(options.get("seq_dim", options["split"].dim))


def _dims_of_leaves(call: Description, dim: Any) -> dict[Path, int | None]:
    return _dims.of_leaves(dim, {leaf.path: leaf.ndim for leaf in call.leaves})


def _dim_of_dispatch(dim: Any, split_dim: int | None) -> Any:
    if split_dim is not None:
        return _dims.beside_split(dim, split_dim)
    return 0 if dim is ... else dim


def _place_in_order(path: Path) -> list[tuple[bool, Any]]:
    """As the core sorts keys: numbers come before text."""
    keys = [key.encode() if isinstance(key, str) else key for key in map(_keys.for_core, path)]
    return [(isinstance(key, bytes), key) for key in keys]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def first_split_leaf(text: str, split_dim: int | None) -> tuple[int, int]:
    """The index and the dim of the leaf that gives a `dispatch` its split. -1 if none does."""
    call = parse(text)
    indices = {leaf.path: index for index, leaf in enumerate(call.leaves)}
    try:
        given = _dim_of_dispatch(decode(dict(call.options[1:]).get("dim", ...), (), ()), split_dim)
        dims = _dims_of_leaves(call, given)
    except _BAD_ARGUMENTS:
        return -1, 0
    for path in sorted(indices, key=_place_in_order):
        if (dim := dims.get(path)) is not None:
            ndim = call.leaves[indices[path]].ndim
            return (indices[path], dim) if -ndim <= dim < ndim else (-1, 0)
    return -1, given if isinstance(given, int) else split_dim or 0


def _dispatch(call: Description, shapes: Shapes, options: Options) -> Shapes:
    split_dim = _sequence_dim(options) if "split" in options else None
    dims = _dims_of_leaves(call, _dim_of_dispatch(options.get("dim", ...), split_dim))
    rows = options["returned_split"].sizes[call.rank]
    return {path: _resized(shape, dims[path], rows) for path, shape in shapes.items()}


def _undispatch(call: Description, shapes: Shapes, options: Options) -> Shapes:
    split = options["split"]
    dims = _dims_of_leaves(call, options.get("dim", split.dim))
    return {path: _resized(shape, dims[path], split.length) for path, shape in shapes.items()}


def _seq_to_heads(call: Description, shapes: Shapes, options: Options) -> Shapes:
    head_dim, seq_dim = options.get("head_dim", 1), _sequence_dim(options)
    counts = {path: int(shape[head_dim]) for path, shape in shapes.items()}
    given = [options.get(name) for name in ("groups", "queries", "query_heads")]
    dealt = _heads.deal(counts, call.size, *given)
    return {
        path: _resized(
            _resized(shape, seq_dim, options["split"].length), head_dim, len(dealt[path][call.rank])
        )
        for path, shape in shapes.items()
    }


def _heads_to_seq(call: Description, shapes: Shapes, options: Options) -> Shapes:
    head_dim, seq_dim = options.get("head_dim", 1), _sequence_dim(options)
    heads, rows = options.get("heads"), options["split"].sizes[call.rank]
    return {
        path: _resized(
            _resized(shape, seq_dim, rows),
            head_dim,
            sum(heads) if heads else shape[head_dim] * call.size,
        )
        for path, shape in shapes.items()
    }


def _all_gather_concat(call: Description, shapes: Shapes, options: Options) -> Shapes:
    def joined(shape: list[int]) -> list[int]:
        if not shape:
            return [call.size]
        dim = options.get("dim", 0) if len(shape) > 1 else 0  # Shape [0] goes with any dim.
        return _resized(shape, dim, options.get("length", shape[dim] * call.size))

    return {path: joined(shape) for path, shape in shapes.items()}


def _shards(layout: Layout, ndim: int) -> list[tuple[int, int, Shard]]:
    """A tensor dim, a mesh dim that splits it, and the placement. Outer ones come first."""
    found = [(p.dim % ndim, i, p) for i, p in enumerate(layout.placements) if isinstance(p, Shard)]
    orders = {dim % ndim: order for dim, order in layout.shard_order.items()}
    return sorted(found, key=lambda x: orders[x[0]].index(x[1]) if x[0] in orders else x[1])


def _whole_shape(layout: Layout, part: list[int]) -> list[int]:
    """If the parts are equal, or the layout has their sizes."""
    shape = list(part)
    for dim, mesh_dim, shard in reversed(_shards(layout, len(shape))):
        shape[dim] = sum(shard.sizes) if shard.sizes else shape[dim] * layout.mesh.shape[mesh_dim]
    return shape


def _part_shape(layout: Layout, whole: list[int], rank: int) -> list[int]:
    """That of `layout.box`, which takes no symbolic sizes, or of a placeholder."""
    if (coordinates := layout.mesh.coordinates(rank)) is None:
        return [0] if whole else []
    shape = list(whole)
    for dim, mesh_dim, shard in _shards(layout, len(shape)):
        parts, index = layout.mesh.shape[mesh_dim], coordinates[mesh_dim]
        if shard.sizes:
            shape[dim] = shard.sizes[index]
        elif shard.rule == "balanced":
            shape[dim] = balanced_size(shape[dim], parts, index)
        else:
            chunk = balanced_size(shape[dim], parts, 0)
            shape[dim] = torch.sym_max(0, torch.sym_min(chunk, shape[dim] - index * chunk))
    return shape


def layouts_of_leaves(call: Description, layouts: Layouts) -> dict[Path, Layout | None]:
    if isinstance(layouts, str):
        specs = [Spec(leaf.dtype, [1] * leaf.ndim) for leaf in call.leaves]
        layout_of = _core.parse_layouts(layouts, decode(call.tree, specs, ()))
        return {leaf.path: layout_of(leaf.path, "", leaf.ndim) for leaf in call.leaves}
    prefix = Prefix(layouts)
    return {leaf.path: prefix.at(leaf.path) for leaf in call.leaves}


def _reshard(call: Description, shapes: Shapes, options: Options) -> Shapes:
    src, dst = layouts_of_leaves(call, options["src"]), layouts_of_leaves(call, options["dst"])
    declared = Prefix(options.get("global_shapes"))
    parts = dict(shapes)
    for path, shape in shapes.items():
        if (source := src[path]) is not None and (target := dst[path]) is not None:
            spec = declared.at(path)
            whole = _whole_shape(source, shape) if spec is None else list(spec.shape)
            parts[path] = _part_shape(target, whole, call.rank)
    return parts


def reduces_to_extremes(call: Description) -> bool:
    """Whether a `reshard` takes a minimum or a maximum."""
    placements: list[Any] = []
    with contextlib.suppress(*_BAD_ARGUMENTS):
        src = layouts_of_leaves(call, decode(dict(call.options[1:])["src"], (), ()))
        placements = [p for layout in src.values() if layout for p in layout.placements]
    return Partial("min") in placements or Partial("max") in placements


def _reduced_dtype(dtype: torch.dtype, op: str) -> torch.dtype:
    if dtype.is_floating_point or dtype.is_complex:
        return dtype
    if op == "mean":
        return torch.float64
    return torch.int64 if dtype == torch.bool and op == "sum" else dtype


_SHAPES: dict[str, Callable[[Description, Shapes, Options], Shapes]] = {
    "dispatch": _dispatch,
    "undispatch": _undispatch,
    "seq_to_heads": _seq_to_heads,
    "heads_to_seq": _heads_to_seq,
    "all_gather_concat": _all_gather_concat,
    "reshard": _reshard,
    "all_reduce": lambda call, shapes, options: shapes,
}


def promised(
    operation: str, call: Description, tensors: list[torch.Tensor], numbers: list[int]
) -> list[Result]:
    """One for each leaf."""
    options = decode(call.options, tensors, numbers, symbolic=True)
    options["returned_split"] = decode(call.split, tensors, numbers, symbolic=True)
    shapes = {leaf.path: list(x.shape) for leaf, x in zip(call.leaves, tensors, strict=False)}
    dtypes = {leaf.path: leaf.dtype for leaf in call.leaves}
    with contextlib.suppress(*_BAD_ARGUMENTS):
        shapes = _SHAPES[operation](call, shapes, options)
        if operation == "all_reduce":
            ops, default = Prefix(options.get("op", "sum")), options.get("default_op", "sum")
            dtypes = {p: _reduced_dtype(dtype, ops.at(p) or default) for p, dtype in dtypes.items()}
    return [Result(shapes[leaf.path], dtypes[leaf.path], call.device) for leaf in call.leaves]


def remedy(operation: str, options: Options) -> str | None:
    """What to pass if parts differ. None if the promise assumes nothing about other ranks."""
    if operation == "all_gather_concat":
        return "pass `length`, the rows of all ranks, or call `undispatch` with a split"
    if operation == "heads_to_seq" and not options.get("heads") and options.get("check", True):
        return "pass `heads`, each rank's count"
    if operation == "reshard" and "global_shapes" not in options:
        return "pass `global_shapes`"
    return None
