"""Checks and times contenders that take turns."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .contender import Contender
from .values import difference

# A row of slow calls may end early.
_FEWEST_TURNS = 5
_MOST_OVERRUN = 3


@dataclass(frozen=True)
class Schedule:
    seconds: float  # For one row's samples. Every contender gets at least one in each turn.
    turns: int


@dataclass(frozen=True)
class Ranks:
    """How the ranks that take part keep in step. The default is a rank on its own."""

    barrier: Callable[[], Any] = lambda: None
    slowest: Callable[[list[float]], list[float]] = lambda seconds: seconds


class WrongResultError(Exception):
    pass


class _Runner:
    def __init__(
        self, contender: Contender, case: Callable[[int], tuple[Any, Any]], ranks: Ranks
    ) -> None:
        self._contender, self._case, self._ranks = contender, case, ranks
        self._step = 0
        self._source: Any = object()
        self._input: Any = None

    def _advance(self) -> Any:
        """Loads the next input, and returns the right result for it."""
        source, expected = self._case(self._step)
        self._step += 1
        if source is not self._source:
            self._source, self._input = source, self._contender.load(source)
        return expected

    def check(self) -> None:
        self._source = object()  # One that works in place has left the right result in its input.
        expected = self._advance()
        result = self._contender.unload(self._contender.call(self._input))
        if found := difference(result, expected):
            raise WrongResultError(f"{self._contender.name} gave {found}")

    def sample(self, count: int) -> list[float]:
        call, seconds = self._contender.call, []
        for _ in range(count):
            self._advance()
            self._ranks.barrier()
            start = time.perf_counter()
            call(self._input)
            seconds.append(time.perf_counter() - start)
        return seconds


def _summary(seconds: list[float]) -> dict[str, float]:
    low, median, high = statistics.quantiles(seconds, method="inclusive")
    return {"median": median, "q1": low, "q3": high, "samples": len(seconds)}


def measure(
    contenders: Sequence[Contender],
    case: Callable[[int], tuple[Any, Any]],
    schedule: Schedule,
    ranks: Ranks,
) -> dict[str, dict[str, float]]:
    """Seconds by contender. Each one's result is checked before its samples, and after them."""
    runners = [_Runner(contender, case, ranks) for contender in contenders]
    for runner in runners:
        runner.check()
    share = schedule.seconds / schedule.turns / len(runners)
    counts = [1] * len(runners)
    samples: list[list[float]] = [[] for _ in runners]
    spent = 0.0
    for turn in range(schedule.turns):
        if turn >= _FEWEST_TURNS and spent > _MOST_OVERRUN * schedule.seconds:
            break
        for i, runner in enumerate(runners):
            start = time.perf_counter()
            seconds = runner.sample(counts[i])
            *seconds, elapsed = ranks.slowest([*seconds, time.perf_counter() - start])
            samples[i] += seconds
            spent += elapsed
            counts[i] = max(1, int(counts[i] * share / elapsed))
    for runner in runners:
        runner.check()
    return {c.name: _summary(seconds) for c, seconds in zip(contenders, samples, strict=True)}
