"""How a tensor is spread along one dim of a mesh."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from ._errors import make_error

_MAX_MESH_DIMS = 64
_MAX_MESH_RANKS = 1 << 20


@dataclasses.dataclass(frozen=True)
class Replicate:
    """Every rank along the mesh dim has the same."""


@dataclasses.dataclass(frozen=True)
class Shard:
    """The ranks along the mesh dim have consecutive parts of the tensor's `dim`.

    By the rule "chunk", which is DTensor's, 5 rows on 4 ranks are 2, 2, 1 and 0. By "balanced" they
    are 2, 1, 1 and 1. `sizes` replaces the rule.
    """

    dim: int = 0
    sizes: Sequence[int] | None = None
    rule: Literal["chunk", "balanced"] = "chunk"

    def __post_init__(self) -> None:
        if self.sizes is not None:
            object.__setattr__(self, "sizes", tuple(self.sizes))


@dataclasses.dataclass(frozen=True)
class Partial:
    """The tensor is the "sum", "mean", "min" or "max" of what the ranks along the mesh dim have."""

    op: str = "sum"


def read_grid(nested: Any) -> tuple[list[int], list[Any]]:
    """The shape of a mesh's nested ranks, and the ranks row by row."""
    shape: list[int] = []
    level = [nested.tolist() if hasattr(nested, "tolist") else nested]
    while len(shape) <= _MAX_MESH_DIMS:
        sizes = {len(row) if isinstance(row, list | tuple | range) else None for row in level}
        if sizes == {None} and shape:
            return shape, level
        if len(sizes) > 1 or not (size := sizes.pop()):
            break
        if len(level) * size > _MAX_MESH_RANKS:
            why = f"a mesh is past the limit of {_MAX_MESH_RANKS} ranks, or contains itself"
            raise make_error(why, "RESOURCE_EXHAUSTED")
        shape.append(size)
        level = [entry for row in level for entry in row]
    raise make_error("a mesh is nested lists of ranks, in rows of one length", "INVALID_ARGUMENT")
