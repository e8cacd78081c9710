"""Collective communication for trees of tensors.

    comm = treecomm.from_torch()
    batch = comm.broadcast(next(batches) if comm.rank == 0 else None)
    metrics = comm.all_reduce({"loss": loss, "accuracy": accuracy}, op="mean")

A tree is nested dicts, lists and tuples of PyTorch tensors, NumPy arrays and plain values. It costs
what one flat buffer costs, receivers need to know nothing of it, and ranks that disagree get an
error. PyTorch, NumPy, MPI and CUDA are each loaded on use.
"""

from . import _compile as _compile
from . import _pickling as _pickling
from ._arrays import Spec
from ._backends import connect, from_mpi, from_store, from_torch
from ._containers import register
from ._core import Communicator, Layout, Mesh, Prepared, SequenceSplit, Trace, Work
from ._errors import Error, MismatchError
from ._placements import Partial, Replicate, Shard
from ._reports import Explanation, RankCost, Stats, explain
from ._simulator import Fault, simulate
from ._transfer import Part, Parts

__all__ = [
    "Communicator",
    "Error",
    "Explanation",
    "Fault",
    "Layout",
    "Mesh",
    "MismatchError",
    "Part",
    "Partial",
    "Parts",
    "Prepared",
    "RankCost",
    "Replicate",
    "SequenceSplit",
    "Shard",
    "Spec",
    "Stats",
    "Trace",
    "Work",
    "connect",
    "explain",
    "from_mpi",
    "from_store",
    "from_torch",
    "register",
    "simulate",
]
