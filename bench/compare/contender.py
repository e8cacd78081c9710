"""One way to do a workload's job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def _same(tree: Any) -> Any:
    return tree


@dataclass(frozen=True)
class Contender:
    """Only `call` is timed: `load` and `unload` convert to and from the contender's own types."""

    name: str
    call: Callable[[Any], Any]
    load: Callable[[Any], Any] = _same
    unload: Callable[[Any], Any] = _same
