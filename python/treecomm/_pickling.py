"""Lets meshes, layouts and splits be pickled, as in a checkpoint or a DataLoader's worker."""

import copyreg
from typing import Any

from ._core import Layout, Mesh, SequenceSplit


def _reduce_mesh(mesh: Mesh) -> tuple[Any, tuple[Any, ...]]:
    nested: list[Any] = list(mesh.ranks)
    for size in reversed(mesh.shape[1:]):
        nested = [nested[start : start + size] for start in range(0, len(nested), size)]
    return Mesh, (nested, mesh.names)


def _reduce_split(split: SequenceSplit) -> tuple[Any, tuple[Any, ...]]:
    if split == SequenceSplit(split.sizes, split.dim):
        return SequenceSplit, (split.sizes, split.dim)
    if split.documents is not None:
        return of_documents, (split.documents, len(split.sizes), split.dim, split.order)
    arguments = split.length, len(split.sizes), split.dim
    return zigzag if split == zigzag(*arguments) else interleaved, arguments


def zigzag(length: int, ranks: int, dim: int) -> SequenceSplit:
    """Pickles name this, since they cannot name a native static method."""
    return SequenceSplit.zigzag(length, ranks, dim)


def interleaved(length: int, ranks: int, dim: int) -> SequenceSplit:
    return SequenceSplit.interleaved(length, ranks, dim)


def of_documents(bounds: tuple[int, ...], ranks: int, dim: int, order: Any) -> SequenceSplit:
    return SequenceSplit.of_documents(bounds, ranks, dim, order)


copyreg.pickle(Mesh, _reduce_mesh)
copyreg.pickle(
    Layout, lambda layout: (Layout, (layout.mesh, layout.placements, layout.shard_order))
)
copyreg.pickle(SequenceSplit, _reduce_split)
