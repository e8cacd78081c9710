"""Other libraries' collectives on trees. One that is not installed has no contenders."""

import functools
import importlib
from typing import Any

import torch.distributed as dist

from .contender import Contender

NAMES = ("tensordict", "accelerate")


@functools.cache
def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return None


def versions() -> dict[str, str | None]:
    """None for a peer that is missing."""
    return {name: _module(name) and _module(name).__version__ for name in NAMES}


def _to_tensordict(tree: dict[str, Any] | None) -> Any:
    return _module("tensordict").TensorDict(tree or {})


def _broadcast_object(tree: Any) -> Any:
    box = [tree]
    dist.broadcast_object_list(box, 0)
    return box[0]


def _gather_object(tree: Any) -> list[Any]:
    trees = [None] * dist.get_world_size()
    dist.all_gather_object(trees, tree)
    return trees


def _tensordict_mean(tree: Any, bucket_bytes: int | None) -> Any:
    for work in tree.all_reduce(async_op=True, bucket_bytes=bucket_bytes):
        work.wait()
    return tree.div_(dist.get_world_size())


def broadcast() -> list[Contender]:
    contenders = [Contender("broadcast_object_list", _broadcast_object)]
    if _module("tensordict"):
        contenders.append(
            Contender("tensordict", lambda x: x.broadcast(0), _to_tensordict, lambda x: x.to_dict())
        )
    return contenders


def all_gather() -> list[Contender]:
    contenders = [Contender("all_gather_object", _gather_object)]
    if _module("tensordict"):
        contenders.append(
            Contender(
                "tensordict",
                lambda x: x.all_gather(),
                _to_tensordict,
                lambda trees: [x.to_dict() for x in trees],
            )
        )
    return contenders


def mean() -> list[Contender]:
    contenders = []
    if _module("tensordict"):
        # It works in place, and so on a copy. Buckets of 1 MiB leave the large leaves out, as its
        # manual advises.
        contenders += [
            Contender(
                name,
                functools.partial(_tensordict_mean, bucket_bytes=bucket_bytes),
                lambda tree: _to_tensordict(tree).clone(),
                lambda x: x.to_dict(),
            )
            for name, bucket_bytes in (("tensordict", None), ("tensordict, buckets", 1 << 20))
        ]
    if accelerate := _module("accelerate"):
        accelerate.PartialState(cpu=True)
        contenders.append(Contender("accelerate", accelerate.utils.reduce))
    return contenders
