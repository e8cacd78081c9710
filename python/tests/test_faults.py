"""Ranks of from_torch() that are killed or stopped in the middle of a message.

Only the right way out ends a call before its deadline. bench/faults.py measures how soon.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import treecomm
from processes import run_all

FAULTY = 1


def signal_soon(number, seconds=0.2):
    threading.Timer(seconds, os.kill, [os.getpid(), number]).start()


def broadcast_for_ever(comm, root):
    batch = torch.zeros(1 if root is None else 60 << 20, dtype=torch.uint8)
    while True:
        comm.broadcast(batch, root=root or 0)


def killed(comm, root):
    """With no root, it is killed among small messages."""
    if comm.rank == FAULTY:
        signal_soon(signal.SIGKILL)
    start = time.monotonic()
    with pytest.raises(treecomm.Error, match=f"rank {FAULTY} (has ended|failed)") as raised:
        broadcast_for_ever(comm, root)
    assert raised.value.code == "ABORTED"
    assert time.monotonic() - start < 60, "only the deadline ended the call"


def stopped(comm, way_out):
    if comm.rank == FAULTY:
        signal_soon(signal.SIGSTOP)
        broadcast_for_ever(comm, FAULTY)
    if way_out == "Ctrl-C":
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal_soon(signal.SIGINT, 0.6)
    elif way_out == "abort was called":
        threading.Timer(0.6, comm.abort).start()
    else:
        comm.timeout = 1
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt if way_out == "Ctrl-C" else treecomm.Error) as raised:
        broadcast_for_ever(comm, FAULTY)
    assert way_out == "Ctrl-C" or way_out in str(raised.value)
    assert comm.closed and time.monotonic() - start < 60, "only the deadline ended the call"


def run_job(store, ranks, body, argument, here=False):
    """Forks the ranks, which spares each its import of PyTorch.

    With `here`, rank 0 is this process, which unlike those finalizes Python as it exits.
    """

    def run_rank(rank):
        dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=ranks)
        comm = treecomm.from_torch(timeout=60)
        comm.barrier()
        body(comm, argument)

    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=run_rank, args=[rank]) for rank in range(ranks)]
    faulty = processes.pop(FAULTY)
    healthy = processes[1:] if here else processes
    for process in [faulty, *healthy]:
        process.start()
    try:
        if here:
            run_rank(0)
        for process in healthy:
            process.join()
    finally:
        faulty.kill()
        faulty.join()
    assert not any(process.exitcode for process in healthy), (body, argument)


@pytest.mark.parametrize("shared_memory", ["0", "1"] if sys.platform == "linux" else [])
def test_faults(shared_memory, tmp_path):
    run_all([([sys.executable, __file__, tmp_path], {"TREECOMM_SHM": shared_memory})])


if __name__ == "__main__":
    jobs = [(4, killed, root) for root in (0, FAULTY, 3, None)]
    jobs += [(2, stopped, way) for way in ("abort was called", "waited 1s for rank 1")]
    jobs += [(2, stopped, "Ctrl-C", True)]
    for number, job in enumerate(jobs):
        run_job(Path(sys.argv[1], str(number)), *job)
