"""Which attention heads each rank gets from `seq_to_heads`."""

from __future__ import annotations

from typing import Any

from . import _core
from ._paths import Path, Prefix


def query_paths(queries: Any) -> list[Path]:
    """From a key, a list of keys or paths, or a tree of bools that is a prefix of the input."""
    marks = Prefix(queries).values
    if marks and all(isinstance(mark, bool) for mark in marks.values()):
        return [path for path, mark in marks.items() if mark]
    if isinstance(queries, dict) and queries:
        raise TypeError(f"expected a key, a list of keys or paths, or bools, not {queries!r}")
    names = queries if isinstance(queries, list | tuple | set | frozenset | dict) else [queries]
    return [tuple(name) if isinstance(name, list | tuple) else (name,) for name in names]


def deal(
    counts: dict[Path, int],
    ranks: int,
    groups: int | None = None,
    queries: Any = None,
    query_heads: int | None = None,
) -> dict[Path, list[list[int]]]:
    """For each leaf, given its count of heads: the heads of each rank. KV heads may repeat."""
    named = [] if queries is None else query_paths(queries)
    tensors = [(n, any(path[: len(q)] == q for q in named)) for path, n in counts.items()]
    return dict(zip(counts, _core.deal_heads(tensors, ranks, groups, query_heads), strict=True))
