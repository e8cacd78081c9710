"""Syncs the states of torchmetrics, which is imported on use."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from . import _core
from ._backends import from_torch
from ._errors import describe, make_error
from ._types import Timeout


def dist_sync_fn(tensor: torch.Tensor, group: Any = None) -> list[torch.Tensor]:
    """For a torchmetrics `Metric(dist_sync_fn=...)`: every rank's tensor, of any shape.

    It is one call for each state. `sync_metrics` takes one for all.
    """
    comm = from_torch(group)
    parts = [part.to(tensor.device) for part in comm.all_gather(tensor, grad=False)]
    parts[comm.rank] = tensor  # Its gradient flows, as with torchmetrics' own function.
    # A rank with an empty list passes floats of shape [0], which would change the others' dtype.
    dtype = next((part.dtype for part in parts if part.shape != (0,)), tensor.dtype)
    return [part.to(dtype) if part.shape == (0,) else part for part in parts]


def _reductions(metric: Any) -> dict[str, Any]:
    """Of its own states. A wrapper may list those of the metric that it wraps."""
    return {name: fn for name, fn in metric._reductions.items() if name in vars(metric)}


def _states(metric: Any) -> dict[str, Any]:
    from torchmetrics.utilities import dim_zero_cat

    if metric._is_synced:
        raise ValueError(f"{type(metric).__name__} is synced already")
    states = {name: getattr(metric, name) for name in _reductions(metric)}
    for name, state in states.items():
        if metric._reductions[name] is dim_zero_cat and isinstance(state, list) and len(state) > 1:
            states[name] = [dim_zero_cat(state)]
    return states


def _combine(parts: list[Any], reduction: Any, device: torch.device) -> Any:
    """One state of all ranks. Lists are joined, and tensors stacked, before the reduction."""
    if isinstance(parts[0], list):
        joined = [
            item.to(device) if isinstance(item, torch.Tensor) else item
            for part in parts
            for item in part
        ]
        return reduction(joined) if reduction is not None and joined else joined
    # A rank that had no update may still have a default of fewer dims.
    if any(part.shape != parts[0].shape for part in parts):
        parts = list(torch.broadcast_tensors(*parts))
    stacked = torch.stack(parts).to(device)
    return stacked if reduction is None else reduction(stacked)


def _gather(comm: _core.Communicator, metrics: dict[str, Any], timeout: Timeout) -> list[Any]:
    try:
        mine: Any = {name: [m._update_count, _states(m)] for name, m in metrics.items()}
    except Exception as error:
        mine = _core.Refusal(describe(error))
    everyone: list[Any] = comm.all_gather(mine, grad=False, timeout=timeout)
    names = [{(name, key) for name in tree for key in tree[name][1]} for tree in everyone]
    for rank, theirs in enumerate(names):
        if odd := theirs ^ names[0]:
            state = ".".join(filter(None, min(odd)))
            why = f"ranks disagree on their metrics: only one of ranks 0 and {rank} has {state}"
            raise make_error(why, "FAILED_PRECONDITION")
    return everyone


@contextlib.contextmanager
def sync_metrics(
    metric: Any, *, comm: _core.Communicator | None = None, timeout: Timeout = None
) -> Iterator[Any]:
    """A context in which `compute()` gives the result for the updates of all ranks.

    `metric` is a torchmetrics Metric, a MetricCollection, or any module that holds those. All their
    states travel in one call, and ranks may have had no update. Afterwards each rank has its own
    states again. `comm` is by default that of the metrics' process group.
    """
    from torchmetrics import Metric, MetricCollection

    try:
        modules = dict(metric.named_modules())
        collections = [x for x in modules.values() if isinstance(x, MetricCollection)]
        for collection in collections:
            collection.values(copy_state=False)  # Brings the members of compute groups up to date.
    except Exception as error:
        (comm or from_torch()).all_gather(_core.Refusal(describe(error)), timeout=timeout)
        raise
    metrics = {name: module for name, module in modules.items() if isinstance(module, Metric)}
    if comm is None:
        groups = {module.process_group for module in metrics.values()}
        if len(groups) > 1:
            raise make_error("the metrics have different process groups", "INVALID_ARGUMENT")
        comm = from_torch(next(iter(groups), None))
    everyone = _gather(comm, metrics, timeout)

    with contextlib.ExitStack() as restore:
        # Each rank finds compute groups from its own first batch, so they may not hold for all.
        for collection in collections:
            restore.callback(collection.__dict__.update, _groups=collection._groups)
            collection.__dict__["_groups"] = {}
        for name, module in metrics.items():
            device = torch.device("cpu") if module.compute_on_cpu else module.device
            synced = {
                key: _combine([tree[name][1][key] for tree in everyone], reduction, device)
                for key, reduction in _reductions(module).items()
            }
            synced |= {
                "_update_count": sum(tree[name][0] for tree in everyone),
                "_computed": None,
                "_is_synced": True,
                "_to_sync": False,
                "_should_unsync": False,
            }
            # Past Module's __setattr__, which is slow. States are plain attributes.
            attributes: dict[str, Any] = module.__dict__
            restore.callback(attributes.update, {key: attributes[key] for key in synced})
            attributes.update(synced)
        yield metric
