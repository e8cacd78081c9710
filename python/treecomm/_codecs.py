"""How the instances of a registered class are taken apart, and put together again."""

import dataclasses
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _core
from ._arrays import instance_of, type_name
from ._errors import make_error

# The context of a tuple whose one child is what a user's `encode` gave.
WRAPPED = "wrapped"


class Use(NamedTuple):
    """What an instance is taken apart for."""

    in_place: bool = False  # As an `out`, or the input of a prepared operation.
    row_dim: int | None = None  # With lists="rows", the dim of the rows.


class Codec(NamedTuple):
    # To an exact dict, list or tuple of children, and a context: None, or any plain value.
    open: Callable[[Any, Use], tuple[Any, Any]]
    close: Callable[[Any, Any], Any]


def unlike(cls: type) -> TypeError:
    return TypeError(
        f"what arrived as {cls.__qualname__} does not have the fields of this rank's class"
    )


def is_built_in(cls: type) -> bool:
    """Whether the binding reads its instances without asking Python."""
    arrays = ("torch", "Tensor"), ("torch.nn", "Parameter"), ("numpy", "ndarray")
    return cls in (dict, list, tuple, type(None), bool, int, float, str, bytes) or any(
        cls is getattr(sys.modules.get(module), name, None) for module, name in arrays
    )


def _addresses(tree: Any) -> list[int]:
    return [
        leaf.data_ptr() if hasattr(leaf, "data_ptr") else leaf.ctypes.data
        for leaf in _core.flatten(tree)[0]
        if instance_of(leaf, "torch", "Tensor") or instance_of(leaf, "numpy", "ndarray")
    ]


def of_functions(encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> Codec:
    def open_(value: Any, use: Use) -> tuple[Any, Any]:
        tree = encode(value)
        if use.in_place and _addresses(tree) != _addresses(encode(value)):
            why = (
                f"the encode of {type_name(value)} makes new tensors, so it cannot be used in place"
            )
            raise make_error(why, "INVALID_ARGUMENT")
        return (tree, None) if type(tree) in (dict, tuple) else ((tree,), WRAPPED)

    return Codec(open_, lambda tree, context: decode(tree[0] if context == WRAPPED else tree))


def of_named_tuple(cls: Any) -> Codec:
    def close(children: Any, context: None) -> Any:
        if not isinstance(children, tuple) or len(children) != len(cls._fields):
            raise unlike(cls)
        return cls._make(children)

    return Codec(lambda value, use: (tuple(iter(value)), None), close)


def fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def of_dataclass(cls: Any) -> Codec:
    def close(children: Any, context: None) -> Any:
        names = {field.name for field in dataclasses.fields(cls)}
        if not isinstance(children, dict) or names != set(children):
            raise unlike(cls)
        value = object.__new__(cls)
        for field, child in children.items():
            object.__setattr__(value, field, child)
        return value

    return Codec(lambda value, use: (fields_of(value), None), close)


def of_pytree_node(cls: type) -> Codec | None:
    node = getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", {}).get(cls)
    if node is None:
        return None

    def open_(value: Any, use: Use) -> tuple[Any, Any]:
        children, context = node.flatten_fn(value)
        return tuple(children), (context,)

    return Codec(open_, lambda children, context: node.unflatten_fn(list(children), context[0]))


def _open_array(array: Any, use: Use) -> tuple[Any, Any]:
    if array.ndim == 1:
        return array.tolist(), (array.dtype.kind, None)
    rows = importlib.import_module("numpy").moveaxis(array, use.row_dim, 0)
    return list(rows), (array.dtype.kind, use.row_dim)


def _close_array(rows: Any, context: Any) -> Any:
    numpy = importlib.import_module("numpy")
    kind, dim = context
    if dim is not None and rows:
        return numpy.stack(rows, dim)
    # Other ranks may have added rows of another kind.
    if kind in ("U", "S", "T") and all(isinstance(x, bytes if kind == "S" else str) for x in rows):
        return numpy.array(rows, dtype=kind)
    return numpy.fromiter(rows, object, len(rows))


def _close_size(sizes: Any, context: None) -> Any:
    is_size = all(type(size) is int for size in sizes)  # An operation may have changed that.
    return sys.modules["torch"].Size(sizes) if is_size and sys.modules.get("torch") else sizes


ARRAY_OF_ROWS = Codec(_open_array, _close_array)
TORCH_SIZE = Codec(lambda size, use: (tuple(size), None), _close_size)
