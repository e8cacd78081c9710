"""What calls have cost, and what a reshard would."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping

from . import _core
from ._arrays import Spec, instance_of
from ._errors import make_error
from ._paths import check_size
from ._types import Layouts, Tree


@dataclasses.dataclass(frozen=True)
class Stats:
    """What one rank has handed to its transport. Subtract two for what happened in between.

    `bytes_sent` and `bytes_received` count tensor elements, and `control_bytes` everything else.
    """

    rounds: int
    messages: int
    bytes_sent: int
    bytes_received: int
    control_bytes: int

    def __sub__(self, before: Stats) -> Stats:
        return Stats(**{name: now - getattr(before, name) for name, now in vars(self).items()})


@dataclasses.dataclass(frozen=True)
class RankCost:
    """One rank's part in a reshard. No plan can have it receive fewer bytes than `lower_bound`."""

    stats: Stats
    lower_bound: int
    peak_bytes: int


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """The cost of a reshard with declared shapes, without its agreement. It prints as a report.

    `traffic[i][j]` is the bytes from rank i to rank j, and `heat_map` shows that as SVG.
    `modelled_seconds` is for nodes of eight H100s, and is not measured.
    """

    rounds: int
    ranks: list[RankCost]
    traffic: list[list[int]]
    modelled_seconds: float
    report: str
    heat_map: str

    def __repr__(self) -> str:
        return self.report


def _with_specs(node: Tree) -> Tree:
    """A torch.Size stands for an f32 tensor."""
    if instance_of(node, "torch", "Size"):
        return Spec("f32", node)
    if isinstance(node, Mapping):
        return {key: _with_specs(child) for key, child in node.items()}
    return [_with_specs(child) for child in node] if isinstance(node, list | tuple) else node


def explain(
    tree: Tree,
    src: Layouts,
    dst: Layouts,
    *,
    ranks: int = 0,
    staging_bytes: int | str | None = None,
    gpus_per_node: int = 8,
) -> Explanation:
    """What `reshard` would cost, in this one process and without moving data.

    `tree` has the whole tensors, or a Spec or a torch.Size of each. It may also be what the tool
    takes, or a list of that: the path of a checkpoint, or a shape such as "32*bf16[8,128]". `src`
    and `dst` may be text, such as "dp=2,tp=4:S0,R". `ranks` is the communicator's size, by default
    just enough for the meshes. `python -m treecomm.explain` is the tool.
    """
    words = tree if isinstance(tree, list | tuple) else [tree]
    operands = []
    if all(isinstance(word, str | os.PathLike) for word in words):
        operands = [os.fsencode(word) for word in words]
    else:
        check_size(tree)
        tree = _with_specs(tree)
        leaves = _core.flatten(tree)[0]
        if leaves and not any(hasattr(x, "shape") or isinstance(x, _core.Refusal) for x in leaves):
            raise make_error("the tree has no tensor, Spec or torch.Size", "INVALID_ARGUMENT")
    if isinstance(staging_bytes, str):
        staging_bytes = _core.parse_bytes(staging_bytes)
    if gpus_per_node < 1:
        raise make_error("gpus_per_node must be at least 1", "INVALID_ARGUMENT")
    options = _core.Options(None, staging_bytes, None)
    return Explanation(*_core.explain(tree, operands, src, dst, ranks, gpus_per_node, options))
