"""Times how soon ranks of from_torch() notice faults, and what waiting and crowding cost them.

PYTHONPATH=python "$(tools/python/install)" bench/faults.py
"""

import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import treecomm

_TRIALS = 6
_MESSAGE_BYTES = 60 << 20
# A process this large takes a while to free, and only then do its sockets close.
_BALLAST_BYTES = 2 << 30

# When the fault happened, on the clock that all processes share.
_fault_time = multiprocessing.Value("d", 0.0, lock=False)

Body = Callable[[treecomm.Communicator], float]


def _run(ranks: int, shared_memory: bool, body: Body) -> float:
    """The largest of the values that the ranks return. The faulty rank returns none."""
    context = multiprocessing.get_context("fork")
    values = context.SimpleQueue()

    def run_rank(rank: int, store: str) -> None:
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
        comm = treecomm.from_torch(shared_memory=shared_memory, timeout=20)
        comm.barrier()
        values.put(body(comm))
        signal.pause()

    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store").as_uri()
        processes = [context.Process(target=run_rank, args=(r, store)) for r in range(ranks)]
        for process in processes:
            process.start()
        found: list[float] = []
        while len(found) < ranks - (_fault_time.value > 0):
            if any((process.exitcode or 0) > 0 for process in processes):
                break
            found += [] if values.empty() else [values.get()]
            time.sleep(0.01)
        failed = any((process.exitcode or 0) > 0 for process in processes)
        for process in processes:
            process.kill()
            process.join()
    _fault_time.value = 0
    if failed:
        sys.exit("A rank failed.")
    return max(found)


def _signal_soon(number: int) -> None:
    def send() -> None:
        _fault_time.value = time.monotonic()
        os.kill(os.getpid(), number)

    threading.Timer(0.3, send).start()


def _broadcast_until(comm: treecomm.Communicator, text: str) -> None:
    batch = torch.zeros(_MESSAGE_BYTES, dtype=torch.uint8)
    try:
        while True:
            comm.broadcast(batch, root=1)
    except treecomm.Error as error:
        if text not in str(error):
            raise


def _killed(comm: treecomm.Communicator) -> float:
    ballast = b"x" * (_BALLAST_BYTES if comm.rank == 1 else 0)
    comm.barrier()
    if ballast:
        _signal_soon(signal.SIGKILL)
    _broadcast_until(comm, "rank 1")
    return float(1e3 * (time.monotonic() - _fault_time.value))


def _aborted(comm: treecomm.Communicator) -> float:
    start = time.monotonic()
    if comm.rank == 1:
        _signal_soon(signal.SIGSTOP)
    else:
        threading.Timer(1, comm.abort).start()
    _broadcast_until(comm, "abort was called")
    return 1e3 * (time.monotonic() - start - 1)


def _idle(comm: treecomm.Communicator) -> float:
    if comm.rank == 1:
        time.sleep(2)
    start, used = time.monotonic(), time.process_time()
    comm.barrier()
    return 0 if comm.rank == 1 else 100 * (time.process_time() - used) / (time.monotonic() - start)


def _crowded(call: Callable[[Any], Any], comm: treecomm.Communicator) -> float:
    seconds = []
    for _ in range(30):
        comm.barrier()
        start = time.monotonic()
        call(comm)
        seconds.append(time.monotonic() - start)
    return 1e3 * statistics.median(seconds)


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    metrics = {f"metric{i}": torch.tensor(0.5) for i in range(32)}
    large = torch.ones(1 << 20)
    crowded = {
        "a mean of 32 scalars": lambda comm: comm.all_reduce(metrics, "mean"),
        "a broadcast of 4 MiB": lambda comm: comm.broadcast(large),
        "a mean of 4 MiB": lambda comm: comm.all_reduce(large, "mean"),
    }
    rows: list[tuple[str, int, int, Body]] = [
        ("From SIGKILL in a message until 3 others have named the rank, ms", 4, _TRIALS, _killed),
        ("From `abort()` until the call ends, with the peer stopped, ms", 2, _TRIALS, _aborted),
        ("An idle wait, % of a core", 2, 1, _idle),
        *((f"8 ranks on 2 cores: {k}, ms", 8, 1, partial(_crowded, v)) for k, v in crowded.items()),
    ]
    print("| Worst trial | Shared memory | Gloo |\n|---|--:|--:|")
    for title, ranks, trials, body in rows:
        worst = [max(_run(ranks, shares, body) for _ in range(trials)) for shares in (True, False)]
        print(f"| {title} | {worst[0]:.2f} | {worst[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
