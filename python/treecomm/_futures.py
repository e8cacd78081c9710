"""Asynchronous calls as PyTorch's futures."""

from typing import Any

import torch

from ._core import Work


def future_of(work: Work) -> Any:
    ended = torch.futures.Future()
    # Only an exception from a callback marks a future as failed for C++ readers such as DDP.
    result = ended.then(lambda _: work.wait())
    work._when_ended(lambda: ended.set_result(None))
    return result
