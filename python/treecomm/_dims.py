"""The sequence dim of each leaf, in `dispatch`, `scatter` and `undispatch`."""

from __future__ import annotations

import operator
from typing import Any

from ._paths import Path, Prefix


def of_leaves(dim: Any, ndims: dict[Path, int]) -> dict[Path, int | None]:
    """`dim` is a dim or a tree of them. None stands for a leaf that is left whole."""
    prefix = Prefix(dim)
    given = {path: prefix.at(path) if ndim else None for path, ndim in ndims.items()}
    return {path: None if d is None else operator.index(d) for path, d in given.items()}


def beside_split(dim: Any, split_dim: Any) -> Any:
    """A tree of dims counts even beside a split, but one dim gives way to the split's."""
    return dim if dim is None or () not in Prefix(dim).values else split_dim
