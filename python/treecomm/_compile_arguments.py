"""A call's tree and options as the arguments that a custom operator can take, and back.

Those are tensors, integers that may be symbolic, and a text with all the rest. The text is a Python
literal, in which each node is a constant or else a tuple that begins with its kind:

    {"q": q, "n": 3}    ("dict", ("q", ("tensor", 0)), ("n", 3))

It holds no address or other fact of one process, so a graph from a cache means the same anywhere.
"""

from __future__ import annotations

import ast
import datetime
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from . import _registry
from ._arrays import Spec
from ._compile_layouts import layout_of_text
from ._compile_split import TracedSplit, traced
from ._core import Layout, SequenceSplit
from ._errors import make_error
from ._paths import Path, _children
from ._types import Tree

Node = Any


class Leaf(NamedTuple):
    """What stays the same about a tensor of the tree, for as long as a graph is used."""

    path: Path
    dtype: torch.dtype
    device: str
    ndim: int
    requires_grad: bool


class Description(NamedTuple):
    rank: int
    size: int
    device: str
    grad_enabled: bool
    # The operator's first tensors. Those of the options follow.
    leaves: tuple[Leaf, ...]
    tree: Node
    options: Node
    # The one that a `dispatch` returns.
    split: Node


def refuse(what: str) -> NoReturn:
    """Breaks the graph, so that the call is made eagerly. With fullgraph=True that is an error."""
    why = f"treecomm cannot compile {what}"
    torch._dynamo.graph_break(msg=why)
    raise make_error(why, "INVALID_ARGUMENT")


def map_leaves(function: Callable[[Path, Any], Any], tree: Tree, path: Path = ()) -> Tree:
    """Containers come back as they do from an eager call: a class stays if it is registered."""
    children = None if isinstance(tree, torch.Tensor) else _children(tree)
    cls = type(tree)
    is_registered = cls not in (dict, list, tuple) and cls in _registry.names
    if children is None:
        return function(path, tree)
    mapped = {key: map_leaves(function, child, (*path, key)) for key, child in children.items()}
    if isinstance(tree, list | tuple):
        items = list(mapped.values())
        if is_registered and hasattr(cls, "_fields"):
            return cls(*items)
        if not is_registered:
            return items if isinstance(tree, list) else tuple(items)
    elif not is_registered:
        return mapped
    elif not isinstance(tree, Mapping):
        made = object.__new__(cls)
        for name, child in mapped.items():
            object.__setattr__(made, name, child)
        return made
    refuse(f"a tree with a {cls.__name__}; pass a dict of its items")


class Encoder:
    """Dynamo traces this. It makes nodes, and collects the tensors and numbers that they name."""

    def __init__(self, numbers: list[int]) -> None:
        self.tensors: list[torch.Tensor] = []
        self.numbers = numbers

    def encode(self, name: str, value: Any, varies: bool = False) -> Node:
        """If the value `varies`, a change of its numbers need not cause a new graph."""
        if value is None or isinstance(value, str | bool):
            return value
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
            return "tensor", len(self.tensors) - 1
        if isinstance(value, int):
            if not varies:
                return guard_scalar(value)
            self.numbers.append(value)
            return "number", len(self.numbers) - 1
        if isinstance(value, float):
            if varies:
                return self.encode(name, torch.ones((), dtype=torch.float64, device="cpu") * value)
            return "float", repr(guard_scalar(value))  # Infinity has no literal.
        if isinstance(value, datetime.timedelta):
            return "float", repr(value.total_seconds())
        if isinstance(value, SequenceSplit | TracedSplit):
            order, ranks, dim, *rest = traced(value)._fields()
            return "split", order, ranks, dim, *[self.encode(name, x, True) for x in rest]
        if isinstance(value, Layout):
            return "layout", value._traced  # type: ignore[attr-defined]
        if isinstance(value, Spec):
            return "spec", name_of_dtype(value.dtype), self.encode(name, tuple(value.shape), True)
        if (children := _children(value)) is None:
            refuse(f"a {type(value).__name__} in `{name}`")
        nodes = [self.encode(name, child, varies) for child in children.values()]
        if isinstance(value, list | tuple):
            return "list" if isinstance(value, list) else "tuple", *nodes
        return "dict", *[(self.encode(name, key), nodes[i]) for i, key in enumerate(children)]


def name_of_dtype(dtype: Any) -> str:
    if not isinstance(dtype, torch.dtype | str):
        refuse("a Spec with one of NumPy's dtypes")
    return str(dtype).removeprefix("torch.")


def decode(
    node: Node, tensors: Sequence[Any], numbers: Sequence[int], symbolic: bool = False
) -> Any:
    """If the numbers may be `symbolic`, splits stay TracedSplits."""
    if type(node) is not tuple:
        return node
    kind, *parts = node
    if kind == "tensor":
        return tensors[parts[0]]
    if kind == "number":
        return numbers[parts[0]]
    if kind == "dict":
        return {decode(k, (), ()): decode(child, tensors, numbers, symbolic) for k, child in parts}
    values = [decode(part, tensors, numbers, symbolic) for part in parts]
    if kind == "list":
        return values
    if kind == "tuple":
        return tuple(values)
    if kind == "float":
        return float(values[0])
    if kind == "layout":
        return layout_of_text(values[0])
    if kind == "split":
        return TracedSplit(*values) if symbolic else TracedSplit(*values)._to_native()
    spec = Spec(values[0], ())
    spec.shape = values[1]  # The constructor would make constants of them.
    return spec


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Description:
    """The text is the `repr` of a tuple of a Description's fields."""
    description = Description(*ast.literal_eval(text))
    leaves: Any = description.leaves
    return description._replace(
        leaves=tuple(
            Leaf(decode(path, (), ()), getattr(torch, dtype), *rest)
            for path, dtype, *rest in leaves
        )
    )
