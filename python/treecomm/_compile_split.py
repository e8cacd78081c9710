"""A SequenceSplit as compiled code holds it, so that one graph serves every length."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx.experimental.sym_node import DynamicInt
from torch.fx.experimental.symbolic_shapes import guard_scalar

from ._core import SequenceSplit
from ._errors import Error
from ._pickling import _reduce_split


def balanced_size(length: int, parts: int, index: int) -> int:
    """The first parts have one more than the rest. A symbolic length draws no guard."""
    return (length + parts - 1 - index) // parts


def _dealt(order: str, length: int, ranks: int, rank: int) -> int:
    """How many rows of one document a rank gets."""
    if order != "zigzag":
        return balanced_size(length, ranks, rank)
    return sum([balanced_size(length, 2 * ranks, chunk) for chunk in (rank, 2 * ranks - 1 - rank)])


@functools.lru_cache(maxsize=64)
def _native(
    order: Any, ranks: int, dim: int, length: int, sizes: Any, documents: Any
) -> SequenceSplit:
    if documents is not None:
        return SequenceSplit.of_documents(documents, ranks, dim, order)
    if order == "sizes":
        return SequenceSplit(sizes, dim)
    make: Callable[..., SequenceSplit] = getattr(SequenceSplit, order)
    return make(length, ranks, dim)


class TracedSplit:
    """Has SequenceSplit's members. The length and the sizes may be symbolic.

    One that leaves a compiled function holds plain numbers, and operations take it as a split.
    """

    def __init__(
        self,
        order: str,
        ranks: int,
        dim: int,
        length: int,
        sizes: tuple[int, ...] | None = None,
        boundaries: torch.Tensor | tuple[int, ...] | None = None,
    ) -> None:
        """`sizes` is None if the order and the length give them. `boundaries` is cu_seqlens."""
        self.order, self.length = order, length
        self._ranks, self._dim, self._sizes, self._boundaries = ranks, dim, sizes, boundaries

    @staticmethod
    def of_native(split: SequenceSplit) -> TracedSplit:
        """Dynamo takes a plain int for a constant if a module or a global holds it."""
        order, sizes, documents = split.order, split.sizes, split.documents
        made = TracedSplit(order, len(sizes), split.dim, DynamicInt(split.length))
        if order == "sizes" or documents is not None:
            made._sizes = tuple(map(DynamicInt, sizes))
        if documents is not None:  # As a tensor, their number can change too.
            with torch.inference_mode(False):
                made._boundaries = torch.tensor(documents, device="cpu")
            torch._dynamo.maybe_mark_dynamic(made._boundaries, 0)
        return made

    def _fields(self) -> tuple[Any, ...]:
        ranks = guard_scalar(self._ranks)
        return self.order, ranks, self.dim, self.length, self._sizes, self._boundaries

    @torch.compiler.disable(  # type: ignore[untyped-decorator]
        reason="treecomm cannot compile SequenceSplit.ranges, or a comparison of splits"
    )
    def _to_native(self) -> SequenceSplit:
        return _native(self.order, self._ranks, self._dim, self.length, self._sizes, self.documents)

    def _size_of(self, rank: int) -> int:
        if self._sizes is not None:
            return self._sizes[rank]
        return _dealt(self.order, self.length, guard_scalar(self._ranks), rank)

    @property
    def dim(self) -> int:
        return int(guard_scalar(self._dim))

    @property
    def sizes(self) -> list[int]:
        return [self._size_of(rank) for rank in range(guard_scalar(self._ranks))]

    @property
    def documents(self) -> tuple[int, ...] | None:
        held = self._boundaries
        return tuple(held.tolist()) if isinstance(held, torch.Tensor) else held

    def along(self, dim: int) -> TracedSplit:
        return TracedSplit(self.order, self._ranks, dim, self.length, self._sizes, self._boundaries)

    def ranges(self, rank: int) -> list[range]:
        return list(self._to_native().ranges(rank))

    def __eq__(self, other: object) -> bool:
        native = other._to_native() if isinstance(other, TracedSplit) else other
        return bool(self._to_native() == native)

    def __hash__(self) -> int:
        return hash(self._to_native())

    def __repr__(self) -> str:
        return repr(self._to_native())

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce_split(self._to_native())


def traced(split: Any) -> TracedSplit:
    """Of either kind of split."""
    return split if isinstance(split, TracedSplit) else split._traced


# What Dynamo traces in place of SequenceSplit's own members.


def member(name: str) -> Callable[..., Any]:
    is_method = callable(getattr(TracedSplit, name, None))

    def use(split: SequenceSplit, *args: Any, **kwargs: Any) -> Any:
        value = getattr(traced(split), name)
        return value(*args, **kwargs) if is_method else value

    return use


def new(cls: type, sizes: Iterable[int], dim: int = 0) -> TracedSplit:
    listed = tuple(sizes)
    return TracedSplit("sizes", len(listed), dim, sum(listed), listed)


def balanced(length: int, ranks: int, dim: int = 0) -> TracedSplit:
    return TracedSplit("balanced", ranks, dim, length)


def zigzag(length: int, ranks: int, dim: int = 0) -> TracedSplit:
    return TracedSplit("zigzag", ranks, dim, length)


def interleaved(length: int, ranks: int, dim: int = 0) -> TracedSplit:
    return TracedSplit("interleaved", ranks, dim, length)


@torch.library.custom_op("treecomm::sizes_of_documents", mutates_args=())  # type: ignore[untyped-decorator]
def _sizes_of_documents(boundaries: torch.Tensor, ranks: int, order: str) -> torch.Tensor:
    name: Any = order  # An operator's schema has no Literal.
    try:
        sizes = SequenceSplit.of_documents(boundaries.tolist(), ranks, 0, name).sizes
    except Error:  # The operation that is given these documents says what is wrong.
        sizes = [0] * ranks
    return torch.tensor(sizes, device="cpu")


_sizes_of_documents.register_fake(
    lambda boundaries, ranks, order: torch.empty(ranks, dtype=torch.int64, device="cpu")
)


def of_documents(cu_seqlens: Any, ranks: int, dim: int = 0, order: str = "balanced") -> TracedSplit:
    ranks = guard_scalar(ranks)
    if isinstance(cu_seqlens, list | tuple) and cu_seqlens:
        lengths = [end - cu_seqlens[i] for i, end in enumerate(cu_seqlens[1:])]
        sizes = [sum([_dealt(order, n, ranks, rank) for n in lengths]) for rank in range(ranks)]
        return TracedSplit(order, ranks, dim, cu_seqlens[-1], tuple(sizes), tuple(cu_seqlens))
    # These sizes depend on a tensor's values, so the compiler knows nothing of them.
    boundaries = torch.as_tensor(cu_seqlens, device="cpu").clone()
    sizes = _sizes_of_documents(boundaries, ranks, order).tolist()
    for size in sizes:
        torch._check(size >= 0)
    return TracedSplit(order, ranks, dim, sum(sizes), tuple(sizes), boundaries)
