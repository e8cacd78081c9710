"""What each of the two processes does. Rank 0 leaves the measurements in a file."""

import json
import os
import platform
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import treecomm

from . import peers
from .contender import Contender
from .packing import measure_packing
from .report import DEFAULT, ON_GLOO, ON_MPI
from .timing import Ranks, Schedule, measure
from .workloads import WORKLOADS, Job

# What `unbind` turns into as many tensors as a small workload has.
_UNBOUND_SHAPES = {"tiny_tree": (64, 16), "metrics": (32,)}


def _slowest(seconds: list[float]) -> list[float]:
    times = torch.tensor(seconds, dtype=torch.float64)
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return list(times.tolist())


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _overhead(
    name: str, job: Job, comm: treecomm.Communicator, schedule: Schedule, ranks: Ranks
) -> dict[str, dict[str, float]]:
    whole, (_, expected) = torch.zeros(_UNBOUND_SHAPES[name]), job.case(0)
    contenders = [
        Contender("treecomm", partial(job.with_treecomm, comm)),
        # It is a yardstick, and does not do the job.
        Contender("unbind", lambda tree: whole.unbind(), unload=lambda tensors: expected),
    ]
    return measure(contenders, job.case, Schedule(schedule.seconds / 5, schedule.turns), ranks)


def run_rank(options: Namespace, ranks: int) -> None:
    names = options.workloads or [*WORKLOADS, "packing"]
    if unknown := [name for name in names if name not in (*WORKLOADS, "packing")]:
        sys.exit(f"No workload {unknown[0]!r}. There are: {', '.join(WORKLOADS)}, packing")

    mpi = None if options.no_mpi else treecomm.from_mpi()
    if mpi is not None and mpi.size != ranks:
        sys.exit("mpiexec does not belong to the MPI that treecomm uses. Name the right --mpiexec.")
    rank = int(os.environ["RANK"]) if mpi is None else mpi.rank
    # accelerate reads these.
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1")
    os.environ.update(WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
    store = (options.scratch / "store").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    comms = {
        DEFAULT: treecomm.from_torch(),
        ON_GLOO: treecomm.from_torch(dist.new_group(), shared_memory=False),
    } | ({} if mpi is None else {ON_MPI: mpi})

    # One barrier for all contenders. Gloo's would release the ranks further apart than the fastest
    # calls take. So would one barrier alone, since a rank may have fallen asleep in it.
    meeting = comms[DEFAULT].duplicate()

    def barrier() -> None:
        meeting.barrier()
        meeting.barrier()

    in_step = Ranks(barrier, _slowest)
    results: dict[str, Any] = {
        "machine": f"{_processor()}, {os.cpu_count()} cores",
        "ranks": ranks,
        "shrink": options.shrink,
        "versions": {"PyTorch": torch.__version__, **peers.versions()},
        "workloads": {},
        "overheads": {},
        "packing": {},
    }
    for name in filter(WORKLOADS.__contains__, names):
        if rank == 0:
            print(name, file=sys.stderr, flush=True)
        job = WORKLOADS[name](options.shrink)
        ours = [
            Contender(label, partial(job.with_treecomm, comm), unload=job.unload)
            for label, comm in comms.items()
        ]
        schedule = Schedule(options.seconds, options.turns)
        results["workloads"][name] = measure(ours + job.baselines, job.case, schedule, in_step)
        if name in _UNBOUND_SHAPES:
            results["overheads"][name] = _overhead(name, job, comms[DEFAULT], schedule, in_step)

    if rank == 0:
        if "packing" in names:
            schedule = Schedule(options.seconds / 5, options.turns)
            results["packing"] = measure_packing(options.shrink, schedule)
        (options.scratch / "results.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()
