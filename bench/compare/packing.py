"""How fast strided leaves become contiguous, on one thread."""

from typing import Any

import torch
import treecomm

from .contender import Contender
from .timing import Ranks, Schedule, measure
from .values import Filler, shrunk


def _leaves(shrink: int) -> dict[str, torch.Tensor]:
    fill, side = Filler(), shrunk(2048, shrink)
    odd = side - side // 50 - 1  # Strides that are no power of two are kinder to caches.
    return {
        "f32, transposed": fill.bits(torch.float32, side, side).T,
        "f32, transposed, odd size": fill.bits(torch.float32, odd, odd).T,
        "bf16, transposed": fill.bits(torch.bfloat16, side, side).T,
        "bf16, heads and rows swapped": fill.bits(torch.bfloat16, side, 32, 128).transpose(0, 1),
        "u8, channels to the front": fill.bits(torch.uint8, side, side, 3).permute(2, 0, 1),
        "f32, every second column": fill.bits(torch.float32, side, 2 * side)[:, ::2],
        "bf16, every third column": fill.bits(torch.bfloat16, side, 3 * side)[:, ::3],
        "f32, every second row": fill.bits(torch.float32, 2 * side, side)[::2],
    }


def _contiguous_or_none(result: torch.Tensor) -> torch.Tensor | None:
    return result if result.is_contiguous() else None


def _row(comm: treecomm.Communicator, leaf: torch.Tensor, schedule: Schedule) -> dict[str, Any]:
    expected, warm = leaf.contiguous(), torch.empty(leaf.shape, dtype=leaf.dtype)
    contenders = [
        # With one rank, all that a broadcast does is to pack the leaf into its result.
        Contender("treecomm", comm.broadcast, unload=_contiguous_or_none),
        Contender("contiguous", torch.Tensor.contiguous),
        # Without the cost of fresh pages, which treecomm's pool spares it.
        Contender("copy_", warm.copy_),
    ]
    times = measure(contenders, lambda step: (leaf, expected), schedule, Ranks())
    return {"shape": list(leaf.shape), "bytes": expected.nbytes, "times": times}


def measure_packing(shrink: int, schedule: Schedule) -> dict[str, Any]:
    def rows(comm: treecomm.Communicator) -> dict[str, Any]:
        torch.set_num_threads(1)
        return {name: _row(comm, leaf, schedule) for name, leaf in _leaves(shrink).items()}

    return treecomm.simulate(1, rows)[0]
