"""Redistributes a whole tree of DTensors in one exchange, and syncs torchmetrics in one call.

import treecomm.torch

full = treecomm.torch.redistribute(state_dict, placements=[Replicate()])
served = treecomm.torch.redistribute(state_dict, servers, [Shard(1)])
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec

import treecomm

from . import _core
from ._dtensors import all_slices, layout, local_shard, stated_order
from ._errors import describe
from ._graph import backward_of
from ._metrics import dist_sync_fn, sync_metrics
from ._paths import Path, Prefix, leaf_at, name_of, nest
from ._torch_groups import group_of
from ._types import Timeout, Tree

__all__ = ["dist_sync_fn", "layout_of", "redistribute", "sync_metrics"]


def layout_of(dtensor: DTensor) -> treecomm.Layout:
    """The layout of a DTensor's local tensors, over global ranks. It suits `from_torch()`.

    FSDP over TP gives a `shard_order`. A slice such as `mesh["dp"]` gets a first mesh dim along
    which all such slices are replicas, so every rank has the same layout.
    """
    if not isinstance(dtensor, DTensor):
        raise TypeError(f"expected a DTensor, not a {type(dtensor).__name__}")
    spec = dtensor._spec
    return layout(spec.mesh, spec.placements, stated_order(spec), across_slices=True)


def redistribute(
    tree: Tree,
    device_mesh: DeviceMesh | Tree = None,
    placements: Sequence[Placement] | Tree = None,
    *,
    comm: treecomm.Communicator | None = None,
    timeout: Timeout = None,
) -> Tree:
    """`DTensor.redistribute` for every DTensor of a tree. Other leaves pass through.

    `device_mesh` and `placements` are each one value for all leaves, a tree of values that is a
    prefix of `tree`, or a function of a leaf's path and its DTensor. None keeps what a leaf has.

    If no leaf changes its mesh, the ranks of each mesh call, and there is one exchange per mesh.
    Otherwise every rank of the world calls, with the same meshes, and there is one exchange. A rank
    outside a mesh holds DTensors with empty local tensors, as it does in PyTorch. With `comm`,
    there is one exchange on that communicator, whose ranks the meshes' entries then are.

    A leaf may move from or to a slice such as `mesh["dp"]`, where FSDP over TP keeps its norms. All
    such slices then count as replicas. Leaves that stay on a slice keep its values, in an exchange
    of their own.

    Gradients are DTensor's, and go back in as many exchanges. Placements that do not suit a leaf,
    or whose function raises, give `treecomm.Error` on every rank. Without `comm`, such a fault in
    `device_mesh` raises on the calling rank alone, since it leaves open who the others are.
    """
    leaves, structure = _core.flatten(tree)
    paths = structure.paths()
    if leaves and isinstance(leaves[0], _core.Refusal):
        (comm or treecomm.from_torch()).reshard(leaves[0], None, None, timeout=timeout)
    tensors = {path: x for path, x in zip(paths, leaves, strict=True) if isinstance(x, DTensor)}

    with _Participants(comm, timeout).sharing_errors():
        mesh_tree = Prefix(device_mesh, lambda node: isinstance(node, DeviceMesh))
        meshes = {path: _mesh(path, x, mesh_tree) for path, x in tensors.items()}

    results = {}
    exchanges = iter(_exchanges(tensors, meshes, comm, timeout))
    try:
        for participants, members in exchanges:
            with participants.sharing_errors():
                placement_tree = Prefix(placements, _is_placements)
                for name, prefix in (("device_mesh", mesh_tree), ("placements", placement_tree)):
                    if stray := prefix.stray(paths):
                        raise ValueError(f"{name} has {name_of(stray)}, which the tree lacks")
                targets = _targets({p: tensors[p] for p in members}, meshes, placement_tree)
            results.update(_move(participants, {path: tensors[path] for path in members}, targets))
    except treecomm.Error as error:
        # The later meshes may have ranks that know nothing of it.
        for participants, _ in exchanges:
            with contextlib.suppress(treecomm.Error):
                participants.refuse(error)
        raise
    return structure.unflatten([results.get(p, x) for p, x in zip(paths, leaves, strict=True)])


def _is_placements(node: Any) -> bool:
    """Or a lone one, which is a mistake, and in an older PyTorch would open as a dataclass."""
    items = node if isinstance(node, list | tuple) else [node]
    return any(isinstance(item, Placement) for item in items)


def _choose(prefix: Prefix, path: Path, tensor: DTensor, default: Any) -> Any:
    value = prefix.at(path)
    if callable(value):
        value = value(path, tensor)
    return default if value is None else value


def _mesh(path: Path, tensor: DTensor, meshes: Prefix) -> DeviceMesh:
    mesh = _choose(meshes, path, tensor, tensor._spec.mesh)
    if type(mesh) is not DeviceMesh and not isinstance(mesh, DeviceMesh):  # isinstance is slow.
        raise TypeError(f"at {name_of(path)}: device_mesh is a {type(mesh).__name__}")
    return mesh


def _targets(
    tensors: dict[Path, DTensor], meshes: dict[Path, DeviceMesh], placements: Prefix
) -> dict[Path, DTensorSpec]:
    """A spec is slow to make, and layers repeat, so leaves that move alike share one."""
    made: dict[Any, tuple[Any, DTensorSpec]] = {}
    targets = {}
    for path, tensor in tensors.items():
        spec, mesh = tensor._spec, meshes[path]
        wanted = _choose(placements, path, tensor, spec.placements)
        # A function may refill one list. The entry keeps the ids from being used again.
        items = tuple(wanted) if isinstance(wanted, list | tuple) else (wanted,)
        source = id(spec.mesh), spec.placements, stated_order(spec), spec.tensor_meta
        key = source, id(mesh), type(wanted), *map(id, items)
        entry = made.get(key)
        if entry is None:
            entry = made[key] = items, _target(path, tensor, mesh, wanted)
        targets[path] = entry[1]
    return targets


def _target(path: Path, tensor: DTensor, mesh: DeviceMesh, wanted: Any) -> DTensorSpec:
    if not isinstance(wanted, list | tuple) or not all(isinstance(p, Placement) for p in wanted):
        raise ValueError(f"at {name_of(path)}: {wanted!r} is not a list of DTensor's placements")
    if len(wanted) != mesh.ndim:
        raise ValueError(
            f"at {name_of(path)}: {len(wanted)} placements for a mesh of {mesh.ndim} dims"
        )
    resolved = []
    for placement in wanted:
        if type(placement) is Shard and placement.dim < 0:
            if placement.dim < -tensor.ndim:
                raise ValueError(f"at {name_of(path)}: {placement!r} for {tensor.ndim} dims")
            placement = Shard(placement.dim + tensor.ndim)
        resolved.append(placement)
    return DTensorSpec(mesh, tuple(resolved), tensor._spec.tensor_meta)


@dataclasses.dataclass(frozen=True)
class _Participants:
    """Who takes part in an exchange. A rank that does not has no communicator."""

    comm: treecomm.Communicator | None
    timeout: Timeout
    # The mesh entry of each of the communicator's ranks, if it is not that rank.
    entries: tuple[int, ...] | None = None
    # Whether even a result that is the whole of its input gets memory of its own.
    copies: bool = False

    def refuse(self, error: Exception) -> None:
        """Fails the exchange on every rank."""
        if self.comm is not None:
            self.comm.reshard(_core.Refusal(describe(error)), None, None, timeout=self.timeout)

    @contextlib.contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """For what this rank works out alone, before the exchange."""
        try:
            yield
        except Exception as error:
            self.refuse(error)
            raise

    def layout(self, path: Path, spec: DTensorSpec, changes_mesh: bool) -> treecomm.Layout:
        try:
            return layout(
                spec.mesh, spec.placements, stated_order(spec), self.entries, changes_mesh
            )
        except ValueError as error:
            raise ValueError(f"at {name_of(path)}: {error}") from None


def _differ(a: DeviceMesh, b: DeviceMesh) -> bool:
    return a is not b and bool(a != b)


def _exchanges(
    tensors: dict[Path, DTensor],
    meshes: dict[Path, DeviceMesh],
    comm: treecomm.Communicator | None,
    timeout: Timeout,
) -> list[tuple[_Participants, list[Path]]]:
    if comm is not None:
        return [(_Participants(comm, timeout), list(tensors))]

    exchanges = []
    moved = {path for path, x in tensors.items() if _differ(meshes[path], x._spec.mesh)}
    if moved:
        meshes = {p: m for p, m in meshes.items() if p not in moved and len(all_slices(m)) > 1}
        members = [path for path in tensors if path not in meshes]
        exchanges.append((_Participants(treecomm.from_torch(), timeout), members))
    by_mesh: dict[DeviceMesh, list[Path]] = {}
    for path, mesh in meshes.items():
        by_mesh.setdefault(mesh, []).append(path)
    groups = list(by_mesh.items())
    if len(groups) > 1:  # Ranks may have their keys in different orders.
        groups.sort(key=lambda group: min(map(name_of, group[1])))
    for mesh, members in groups:
        participants = _Participants(None, timeout)
        if mesh.get_coordinate() is not None:
            entries = group_of(mesh).ranks
            participants = _Participants(treecomm.from_torch(mesh), timeout, entries)
        exchanges.append((participants, members))
    return exchanges


def _layouts(layouts: dict[Path, Any]) -> Tree:
    """One layout is quicker to read than a tree of them."""
    distinct = set(map(id, layouts.values()))
    return next(iter(layouts.values())) if len(distinct) == 1 else nest(layouts)


def _exchange(
    participants: _Participants, tensors: dict[Path, DTensor], targets: dict[Path, DTensorSpec]
) -> dict[Path, DTensor]:
    """Grad mode is off, or no tensor requires grad."""
    if participants.comm is None:
        return {
            path: DTensor(x._local_tensor.detach(), targets[path], requires_grad=False)
            for path, x in tensors.items()
        }
    # By the id of a target, since leaves that share one have equal specs too.
    alike: dict[int, tuple[treecomm.Layout, treecomm.Layout, torch.Tensor, bool]] = {}
    with participants.sharing_errors():
        for path, target in targets.items():
            if id(target) not in alike:
                source, meta = tensors[path]._spec, target.tensor_meta
                changes_mesh = _differ(source.mesh, target.mesh)
                alike[id(target)] = (
                    participants.layout(path, source, changes_mesh),
                    participants.layout(path, target, changes_mesh),
                    # It serves as a treecomm.Spec, and is quicker to read.
                    torch.empty((), dtype=meta.dtype, device="cpu").expand(meta.shape),
                    source.mesh.get_coordinate() is not None,
                )
    moves = {path: alike[id(target)] for path, target in targets.items()}
    src, dst = (_layouts({path: move[i] for path, move in moves.items()}) for i in range(2))
    shapes = nest({path: move[2] for path, move in moves.items()})
    before = {path: local_shard(x) if moves[path][3] else None for path, x in tensors.items()}
    with torch.no_grad():
        after = participants.comm.reshard(
            nest(before), src, dst, global_shapes=shapes, timeout=participants.timeout
        )
    results = {}
    for path, old in before.items():
        new = leaf_at(after, path)
        # As in PyTorch, a new shard neither aliases the old tensor nor keeps it alive.
        if (
            old is not None
            and torch._C._is_alias_of(new, old)
            and (participants.copies or new.shape != old.shape)
        ):
            new = new.clone()
        # __init__ does nothing, in wrappers that take longer than the rest.
        results[path] = DTensor.__new__(DTensor, new, targets[path], requires_grad=False)
    return results


def _move(
    participants: _Participants, tensors: dict[Path, DTensor], targets: dict[Path, DTensorSpec]
) -> dict[Path, DTensor]:
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors.values())):
        return _exchange(participants, tensors, targets)
    results = _Redistribute.apply(participants, list(tensors), targets, *tensors.values())
    return dict(zip(tensors, results, strict=True))


def _gradient_target(source: DTensorSpec, grad: DTensor) -> DTensorSpec:
    """The input's placements. A Partial becomes Replicate, unless the gradient has it already."""
    same_mesh = grad.device_mesh == source.mesh
    placements = tuple(
        Replicate() if p.is_partial() and not (same_mesh and grad.placements[i] == p) else p
        for i, p in enumerate(source.placements)
    )
    return dataclasses.replace(source, placements=placements, tensor_meta=grad._spec.tensor_meta)


class _Redistribute(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any,
        participants: _Participants,
        paths: list[Path],
        targets: dict[Path, DTensorSpec],
        *inputs: DTensor,
    ) -> tuple[DTensor, ...]:
        tensors = dict(zip(paths, inputs, strict=True))
        results = _exchange(participants, tensors, targets)
        ctx.participants, ctx.sources = participants, {path: x._spec for path, x in tensors.items()}
        ctx.number = participants.comm._latest_collective() if participants.comm else 0
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(results[p] for p in paths if not tensors[p].requires_grad))
        return tuple(results.values())

    @staticmethod
    def backward(ctx: Any, *grads: DTensor | None) -> tuple[DTensor | None, ...]:
        used = {path: g for path, g in zip(ctx.sources, grads, strict=True) if g is not None}
        targets = {path: _gradient_target(ctx.sources[path], g) for path, g in used.items()}
        # Autograd takes a new DTensor for memory of its own, and would accumulate into it.
        with backward_of(ctx.number):
            moved = _move(dataclasses.replace(ctx.participants, copies=True), used, targets)
        return None, None, None, *map(moved.get, ctx.sources)
