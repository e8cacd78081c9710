"""What treecomm needs to know of PyTorch's process groups."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import datetime
import os
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from ._core import Communicator
from ._errors import make_error


@dataclasses.dataclass
class Group:
    """A ProcessGroup, the ranks of a DeviceMesh that has no group of them all, or of `connect`."""

    ranks: tuple[int, ...]  # The global rank of each.
    rank: int
    backends: dict[str, str]  # By device type.
    store: Any
    gpu: int | None = None  # That of init_process_group's device_id.
    server: Any = None  # What serves the store, if that is up to treecomm in this process.
    # By backend: the group's timeout, if that was raised above PyTorch's default.
    timeouts: dict[str, datetime.timedelta] = dataclasses.field(default_factory=dict)
    # By backend: a communicator, and the options that it cannot change.
    communicators: dict[str, tuple[Communicator, dict[str, Any]]] = dataclasses.field(
        default_factory=dict
    )
    parts: dict[tuple[int, ...], Group] = dataclasses.field(default_factory=dict)
    # By backend: the number of this rank's latest attempt to open a communicator.
    attempts: dict[str, int] = dataclasses.field(default_factory=dict)

    def choose_backend(self, device: str | None) -> str:
        if device in (None, "cuda") and self.backends.get("cuda") == "nccl":
            return "nccl"
        if device in (None, "cpu") and self.backends.get("cpu") == "gloo":
            return "gloo"
        raise make_error(
            f"treecomm needs Gloo for 'cpu' or NCCL for 'cuda', and device={device!r} was asked of "
            f"a group with {self.backends}",
            "INVALID_ARGUMENT",
        )

    def _attempt_store(self, backend: str) -> Any:
        return dist.PrefixStore(f"treecomm/{backend}/{self.attempts[backend]}", self.store)

    def join_attempt(self, backend: str) -> Any:
        """The store of the first attempt that this rank has not joined, nor any rank given up.

        The store keeps this record, so ranks meet however often each of them has tried before.
        """
        while True:
            self.attempts[backend] = self.attempts.get(backend, 0) + 1
            store = self._attempt_store(backend)
            if store.add(f"joined/{self.rank}", 1) > 1:  # An earlier process had this store.
                self.give_up_attempt(backend)
            elif not store.check(["given up"]):
                return store

    def give_up_attempt(self, backend: str) -> None:
        """Makes ranks that come later skip this rank's latest attempt."""
        with contextlib.suppress(RuntimeError):  # The store may be what failed.
            self._attempt_store(backend).set("given up", "1")


_groups: weakref.WeakKeyDictionary[Any, Group] = weakref.WeakKeyDictionary()


# In a forked child, its parent's groups.
_inherited: set[Any] = set()


def _keep_groups_for_ever() -> None:
    """A forked child that exits would wait in their destructors, for threads that it lacks."""
    for process_group in set(_groups) - _inherited:
        _inherited.add(process_group)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(process_group))


os.register_at_fork(after_in_child=_keep_groups_for_ever)


def _raised_timeouts(process_group: Any, backends: dict[str, str]) -> dict[str, datetime.timedelta]:
    default = dist.distributed_c10d._get_default_timeout(dist.get_backend(process_group))
    raised = {}
    for device, name in backends.items():
        if name in ("gloo", "nccl"):
            backend = process_group._get_backend(torch.device(device))
            # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps it.
            timeout = getattr(backend, "wrapped_pg", backend).options._timeout
            if timeout > default:
                raised[name] = timeout
    return raised


def _of_process_group(process_group: Any) -> Group:
    # A child would take its parent's place in the store, and share its connection.
    if process_group in _inherited:
        raise make_error("this process was forked from a rank, and is not one", "ABORTED")
    if process_group not in _groups:
        config = dist.get_backend_config(process_group)
        backends = dict(pair.split(":") for pair in config.split(","))
        bound = process_group.bound_device_id
        _groups[process_group] = Group(
            tuple(dist.get_process_group_ranks(process_group)),
            process_group.rank(),
            backends,
            dist.distributed_c10d._get_process_group_store(process_group),
            bound.index if bound is not None and bound.type == "cuda" else None,
            timeouts=_raised_timeouts(process_group, backends),
        )
    return _groups[process_group]


def _of_mesh(mesh: Any) -> Group:
    if mesh.get_coordinate() is None:
        raise make_error("this rank is not in the DeviceMesh", "INVALID_ARGUMENT")
    if mesh.ndim == 1:
        return _of_process_group(mesh.get_group())
    world = _of_process_group(dist.group.WORLD)
    if mesh.size() == len(world.ranks):
        return world
    # Not new_group: it needs every rank of the world, or else ranks with equally many groups.
    ranks = tuple(sorted(mesh.mesh.flatten().tolist()))
    if ranks not in world.parts:
        store = dist.PrefixStore(f"treecomm/{ranks}", world.store)
        world.parts[ranks] = Group(
            ranks,
            ranks.index(world.rank),
            world.backends,
            store,
            world.gpu,
            timeouts=world.timeouts,
        )
    return world.parts[ranks]


def group_of(group: Any) -> Group:
    """For None, a ProcessGroup or a DeviceMesh. It lasts as long as that group."""
    if group is None:
        if not dist.is_initialized():
            use_gpus = dist.is_nccl_available() and torch.cuda.is_available()
            if use_gpus:
                torch.cuda.set_device(dist.get_node_local_rank(fallback_rank=0))
            dist.init_process_group("cpu:gloo,cuda:nccl" if use_gpus else "gloo")
        group = dist.group.WORLD
    if isinstance(group, dist.ProcessGroup):
        return _of_process_group(group)
    if isinstance(group, DeviceMesh):
        return _of_mesh(group)
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        raise make_error("this rank is not in the group", "INVALID_ARGUMENT")
    raise TypeError(f"expected a ProcessGroup, a DeviceMesh or None, not {group!r}")
