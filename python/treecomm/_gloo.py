"""Connects Gloo groups of treecomm's own, through a store of PyTorch's."""

import contextlib
import datetime
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed as dist

_FAILED = "failed"
_LONGEST_PAUSE_SECONDS = 0.1


def pause(waited: float) -> None:
    """Between two polls of a store, after this many seconds of them."""
    time.sleep(min(0.0002 + waited / 8, _LONGEST_PAUSE_SECONDS))


class PollingStore(dist.Store):  # type: ignore[misc]
    """What Gloo needs of a store, with waits that poll.

    A store's own wait cannot be interrupted, and keeps all other threads out of that store. Two
    threads that connect a group each could then wait for each other's keys for ever.
    """

    def __init__(self, store: Any, seconds: float, cancelled: Callable[[], bool]) -> None:
        super().__init__()
        self._store = store
        self._start = time.monotonic()
        self._seconds = seconds
        self._present: set[str] = set()
        self.cancelled = cancelled

    def set(self, key: str, value: Any) -> None:
        self._store.set(key, value)

    def get(self, key: str) -> bytes:
        self.wait([key])
        return bytes(self._store.get(key))

    def wait(self, keys: list[str], timeout: datetime.timedelta | None = None) -> None:
        for key in keys:
            if key not in self._present:
                self._wait_for(key)
                self._present.add(key)

    def _wait_for(self, key: str) -> None:
        while not self._store.check([_FAILED]):
            if self._store.check([key]):
                return
            waited = time.monotonic() - self._start
            if waited >= self._seconds or self.cancelled():
                # Gloo's keys end with the rank that sets them.
                raise TimeoutError(f"rank {re.split('[/_]', key)[-1]} has not come")
            pause(waited)
        raise ConnectionAbortedError(self._store.get(_FAILED).decode())


@contextlib.contextmanager
def _new_threads_preempt_nobody() -> Iterator[None]:
    """Threads that this one starts meanwhile do not take a busy core when they wake.

    Gloo's thread spins while another holds a connection's lock. If it has taken that one's core, it
    spins for a whole time slice.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with contextlib.suppress(OSError):  # A sandbox may forbid it.
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def connect(
    store: Any,
    name: str,
    rank: int,
    size: int,
    timeout: datetime.timedelta,
    cancelled: Callable[[], bool],
) -> tuple[Any, Any]:
    """A new group of the ranks that pass this `name`, and what must live as long as it does."""
    store = dist.PrefixStore(name, store)
    polling = PollingStore(store, timeout.total_seconds(), cancelled)
    try:
        with _new_threads_preempt_nobody():
            return dist.ProcessGroupGloo(polling, rank, size, timeout), polling
    except ConnectionAbortedError:
        raise
    except BaseException as error:
        with contextlib.suppress(RuntimeError):  # The store may be what failed.
            store.set(_FAILED, f"rank {rank} gave up: {str(error) or type(error).__name__}")
        raise
    finally:
        polling.cancelled = bool  # Always False. The binding's function must not outlive Python.
