"""The trees of the workloads, filled with values that every rank can work out, and their check."""

import math
from collections.abc import Sequence
from typing import Any

import torch


class Filler:
    """Makes tensors from a seed: the same calls give the same tensors on every rank."""

    def __init__(self, seed: int = 0) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def bits(self, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        """Random bits, to be moved."""
        size = math.prod(shape) * dtype.itemsize
        words = torch.empty(size // 8 + 1, dtype=torch.int64)
        data = words.random_(-(2**63), None, generator=self._generator).view(torch.uint8)[:size]
        # A copy, so that pickle finds no more in the storage than the tensor.
        return (data & 1 if dtype == torch.bool else data.clone()).view(dtype).view(shape)

    def whole_numbers(self, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        """Below 64, so that sums of two are exact in bf16, in any order."""
        return (self.bits(torch.uint8, *shape) & 63).to(dtype)


def shrunk(size: int, shrink: int) -> int:
    return max(1, size // shrink)


def vlm_text(fill: Filler, length: int) -> dict[str, torch.Tensor]:
    dtypes = dict.fromkeys(("ids", "labels", "positions"), torch.int64)
    dtypes |= {"weights": torch.float32, "mask": torch.bool}
    return {key: fill.bits(dtype, 4, length) for key, dtype in dtypes.items()}


def vlm_batch(fill: Filler, shrink: int) -> dict[str, Any]:
    side = shrunk(336, shrink)
    return {
        "text": vlm_text(fill, 2048),
        "media": {
            "image": {
                "pixels": fill.bits(torch.bfloat16, 4, 3, side, side),
                "grid": fill.bits(torch.int64, 4, 3),
                "tiles": fill.bits(torch.int32, 4),
            },
            "audio": {
                "mel": fill.bits(torch.float32, 4, 128, shrunk(300, shrink)),
                "frames": fill.bits(torch.int32, 4),
            },
        },
        "meta": {"sample": fill.bits(torch.int64, 4), "weight": fill.bits(torch.float32, 4)},
    }


def state_dict_shapes(shrink: int) -> dict[str, Sequence[int]]:
    width = shrunk(640, shrink)
    weights = {
        "norm1": [width],
        "attention.qkv": [3 * width, width],
        "attention.out": [width, width],
        "norm2": [width],
        "mlp.up": [4 * width, width],
        "mlp.down": [width, 4 * width],
    }
    shapes: dict[str, Sequence[int]] = {"embedding.weight": [shrunk(10688, shrink), width]}
    for layer in range(24):
        for name, shape in weights.items():
            shapes[f"layers.{layer}.{name}.weight"] = shape
            shapes[f"layers.{layer}.{name}.bias"] = shape[:1]
    shapes["norm.weight"] = [width]
    return shapes


def difference(actual: Any, expected: Any, path: str = "") -> str | None:
    """Says where two trees differ in structure, dtype, shape or any bit. Key order is free."""
    where = path or "the root"
    if isinstance(expected, torch.Tensor):
        if not isinstance(actual, torch.Tensor):
            return f"no tensor at {where}"
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"{actual.dtype} {list(actual.shape)} at {where}"
        a, b = (x.contiguous().view(-1).view(torch.uint8) for x in (actual, expected))
        return None if torch.equal(a, b) else f"other values at {where}"
    if type(actual) is not type(expected):
        return f"a {type(actual).__name__} at {where}"
    if isinstance(expected, list):
        actual, expected = dict(enumerate(actual)), dict(enumerate(expected))
    if actual.keys() != expected.keys():
        return f"other keys at {where}"
    found = (difference(actual[key], value, f"{path}[{key!r}]") for key, value in expected.items())
    return next(filter(None, found), None)
