"""What calls have cost, and what a reshard would."""

from __future__ import annotations

import dataclasses

from . import _core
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


def explain(
    tree: Tree, src: Layouts, dst: Layouts, *, ranks: int = 0, staging_bytes: int | None = None
) -> Explanation:
    """What `reshard` would cost, in this one process and without moving data.

    `tree` has the whole tensors, or a Spec of each. `src` and `dst` may also be text, such as
    "dp=2,tp=4:S0,R". `ranks` is the communicator's size, by default just enough for the meshes.
    """
    return Explanation(
        *_core.explain(tree, src, dst, ranks, _core.Options(None, staging_bytes, None))
    )
