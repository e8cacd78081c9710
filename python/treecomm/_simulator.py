"""Many ranks in one process."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Literal, TypeVar

from . import _core
from ._errors import Error, describe
from ._types import Timeout

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Fault:
    """Something that goes wrong on a simulated rank.

    `at` counts the rank's transport calls from 0, or for "fail_allocation" its allocations. "kill"
    closes all of its communicators, and "fail_call" one. `delay` is for "delay", in seconds.
    """

    kind: Literal["delay", "kill", "fail_call", "fail_allocation"]
    rank: int
    at: int = 0
    delay: float | timedelta = 0


def simulate(
    ranks: int,
    fn: Callable[[_core.Communicator], T],
    seed: int | None = None,
    *,
    faults: Iterable[Fault] = (),
    fault_rate: float = 0.0,
    audit: bool = True,
    timeout: Timeout = None,
    staging_bytes: int | None = None,
    trace: _core.Trace | None = None,
) -> list[T]:
    """Runs `fn(comm)` on a thread for each rank, and returns the results in rank order.

    Nothing hangs: a rank that waits in vain gets an error at once. The exception of the rank that
    failed first is raised here, with its traceback and a note that names the rank.

    With a `seed`, or $TREECOMM_SEED, ranks take turns in an order that it alone decides, and time
    is virtual. `fault_rate`, the chance of a fault at each step, needs one. `audit` checks
    prepared and unchecked calls too.
    """
    results: dict[int, T] = {}
    failures: dict[int, BaseException] = {}

    def run(comm: _core.Communicator) -> str | None:
        try:
            results[comm.rank] = fn(comm)
        except BaseException as error:
            failures[comm.rank] = error
            return describe(error)
        return None

    options = _core.Options(timeout, staging_bytes, trace)
    try:
        _core.simulate(ranks, run, seed, faults, fault_rate, audit, options)
        return [results[rank] for rank in range(ranks)]
    except Error as summary:
        # It begins with the ranks that failed first: "ranks 0-2: ...".
        first = re.match(r"ranks? (\d+)[^:]*", str(summary))
        if first is None or int(first[1]) not in failures:
            raise
    failure = failures[int(first[1])]
    notes = [f"Raised on {first[0]} of {ranks} simulated."]
    if (replay := os.environ.get("TREECOMM_SEED", "") if seed is None else seed) != "":
        notes.append(f"To replay, pass seed={replay}.")
    failure.__notes__ = [*getattr(failure, "__notes__", ()), *notes]
    raise failure
