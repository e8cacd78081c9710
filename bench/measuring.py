"""How the benchmarks that run under torchrun take time and memory."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import treecomm


def median_seconds(
    comm: treecomm.Communicator, ways: Sequence[Callable[[], object]], turns: int
) -> list[float]:
    """The slowest rank's. The ways take turns, and the first turn is not counted."""
    samples: list[list[float]] = [[] for _ in ways]
    for _ in range(turns + 1):
        for way, of_way in zip(ways, samples, strict=True):
            comm.barrier()
            start = time.perf_counter()
            way()
            of_way.append(comm.all_reduce(time.perf_counter() - start, "max"))
    return [statistics.median(of_way[1:]) for of_way in samples]


def _resident_bytes(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def added_memory(comm: treecomm.Communicator, run: Callable[[], object]) -> int:
    """The most that `run` adds to this process's resident bytes. It needs Linux and glibc.

    That is the kernel's count, so it includes treecomm's own buffers and shared memory.
    """
    gc.collect()
    comm.release_memory()
    ctypes.CDLL(None).malloc_trim(0)  # Or memory that is free but resident would hide the rise.
    Path("/proc/self/clear_refs").write_text("5")  # Starts the peak, VmHWM, again.
    before = _resident_bytes("VmRSS")
    run()
    return _resident_bytes("VmHWM") - before
