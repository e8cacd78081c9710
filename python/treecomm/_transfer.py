"""The leaves of `Communicator.transfer`: boxes of named tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _core
from ._arrays import instance_of, type_name
from ._errors import make_error
from ._paths import Path, name_of
from ._types import Tree

_Sizes = tuple[int, ...]


# Neither class is a dataclass or a list, since a tree would open those.
class Part:
    """A tensor that is a box of a larger one, for `Communicator.transfer`.

    `shape` is that of the whole, and `offset` is where the box starts in it. `tensor` may be any
    view, such as some rows of a fused weight, or a DTensor.
    """

    __module__ = "treecomm"
    __slots__ = ("offset", "shape", "tensor")

    def __init__(self, tensor: Any, offset: Iterable[int], shape: Iterable[int]) -> None:
        self.tensor = tensor
        self.offset = tuple(map(operator.index, offset))
        self.shape = tuple(map(operator.index, shape))

    def __repr__(self) -> str:
        return f"Part({self.tensor!r}, offset={self.offset}, shape={self.shape})"


class Parts:
    """Several tensors, DTensors or `Part`s under one name, for `Communicator.transfer`."""

    __module__ = "treecomm"
    __slots__ = ("parts",)

    def __init__(self, parts: Iterable[Any]) -> None:
        if _is_array(parts):  # Its rows would each pass for the whole.
            raise TypeError("Parts takes a list of tensors, not a tensor")
        self.parts = tuple(parts)

    def __repr__(self) -> str:
        return f"Parts({list(self.parts)!r})"


def _is_array(value: Any) -> bool:
    return (
        instance_of(value, "torch", "Tensor")
        or instance_of(value, "numpy", "ndarray")
        or instance_of(value, "numpy", "generic")
    )


def _boxes(leaf: Any) -> Iterator[tuple[Any, _Sizes | None, _Sizes | None]]:
    if isinstance(leaf, Parts):
        for part in leaf.parts:
            if part is not None:
                yield from _boxes(part)
        return
    array, offset, shape = leaf, None, None
    if isinstance(leaf, Part):
        array, offset, shape = leaf.tensor, leaf.offset, leaf.shape
        if any(abs(number) >= 1 << 62 for number in offset + shape):
            raise ValueError(f"the offset {list(offset)} or the shape {list(shape)} is too large")
    if instance_of(array, "torch.distributed.tensor", "DTensor"):
        from ._dtensors import local_boxes

        if offset is None:
            offset, shape = (0,) * array.ndim, tuple(array.shape)
        elif len(offset) != array.ndim:
            raise ValueError(f"the offset {list(offset)} is for a DTensor of {array.ndim} dims")
        for view, start in local_boxes(array):
            yield view, tuple(map(operator.add, offset, start)), shape
    elif instance_of(array, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"):
        yield array.wait(), offset, shape
    elif getattr(array, "is_meta", False):
        raise ValueError("a tensor on the meta device has no memory; call to_empty() first")
    elif _is_array(array):
        yield array, offset, shape
    else:
        raise ValueError(f"transfer moves only tensors and arrays, and got {type_name(array)}")


def read_parts(tree: Tree) -> list[tuple[Path, Any, _Sizes | None, _Sizes | None]]:
    """For native code: each box's path, array, offset and the shape of its whole.

    The last two are None for an array that is the whole. A tree that cannot be read gives a
    `Refusal` in place of an array.
    """
    leaves, structure = _core.flatten(tree)
    if leaves and isinstance(leaves[0], _core.Refusal):
        return [((), leaves[0], None, None)]
    parts: list[tuple[Path, Any, _Sizes | None, _Sizes | None]] = []
    for path, leaf in zip(structure.paths(), leaves, strict=True):
        if leaf is not None:
            try:
                parts += [(path, *box) for box in _boxes(leaf)]
            except ValueError as error:
                raise make_error(f"at {name_of(path)}: {error}", "INVALID_ARGUMENT") from None
    return parts


def _owners(leaf: Any) -> Iterator[Any]:
    """The DTensor that a leaf's boxes were taken from, or the tensor of which it is a view."""
    if isinstance(leaf, Parts):
        for part in leaf.parts:
            yield from _owners(part)
    elif isinstance(leaf, Part):
        yield from _owners(leaf.tensor)
    elif instance_of(leaf, "torch", "Tensor"):
        if instance_of(leaf, "torch.distributed.tensor", "DTensor"):
            yield leaf
        if leaf._base is not None:
            yield leaf._base


def _address(tensor: Any) -> int:
    return int(getattr(tensor, "_local_tensor", tensor).data_ptr())


def watch_owners(tree: Tree) -> Callable[[], bool]:
    """For a prepared transfer: a function that says whether an owner has turned to other memory.

    Native code watches only the boxes, which would keep the old memory and its stale values.
    """
    owners = [x for leaf in _core.flatten(tree)[0] for x in _owners(leaf)]
    addresses = list(map(_address, owners))
    return lambda: list(map(_address, owners)) != addresses
