"""The operations that have gradients only with grad=True. They are those of the sum of the losses.

A communicator hands such a call over to the function of the same name here.
"""

from __future__ import annotations

from typing import Any

import torch

from . import _core, _dims
from ._core import Communicator, SequenceSplit
from ._errors import describe, make_error
from ._graph import Call, Tensors, by_path, dims_of, from_rank_order, on, rows_of
from ._paths import Path, Prefix, name_of, nest
from ._types import Timeout, Tree


def all_reduce(
    comm: Communicator,
    tree: Tree,
    *,
    op: Tree,
    weight: Tree,
    missing: Any,
    default_op: Any,
    **options: Any,
) -> Tree:
    try:
        ops, given_weights = Prefix(op), Prefix(weight)
        for path, leaf in by_path(tree).items():
            name = ops.at(path) or default_op
            if name in ("min", "max", "prod") and getattr(leaf, "requires_grad", False):
                why = f"gradients flow through a sum or a mean, not the {name!r} at {name_of(path)}"
                raise make_error(f"{why}; detach that leaf", "INVALID_ARGUMENT")
    except Exception as error:  # The call then fails on every rank.
        tree = _core.Refusal(describe(error))
    result = comm.all_reduce(
        _core.Tracked(tree), op, weight, missing, default_op=default_op, grad=False, **options
    )
    call = Call(comm, tree, result)
    weights: dict[Path, float] = {}  # This rank's, in each mean.
    for path in call.results:
        if (ops.at(path) or default_op) == "mean":
            given = given_weights.at(path)
            has_leaf = call.given.get(path) is not None
            weights[path] = 0.0 if not has_leaf else 1.0 if given is None else float(given)

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        if not weights or not options["check"]:  # Unchecked ranks all have a weight of one.
            sums: Tensors = on(comm.all_reduce, grads, **options)
            totals = dict.fromkeys(weights, float(comm.size))
        else:
            both = comm.all_reduce({"grads": nest(grads), "weights": nest(weights)}, **options)
            sums, totals = by_path(both["grads"]), by_path(both["weights"])
        for path, mine in weights.items():
            sums[path] = (
                sums[path] * (mine / totals[path]) if mine else torch.zeros_like(sums[path])
            )
        return sums

    return call.attach(rule)


def broadcast(
    comm: Communicator, tree: Tree, *, root: int, copy: bool, check: bool, timeout: Timeout
) -> Tree:
    tree = tree if comm.rank == root else None
    options: dict[str, Any] = {"check": check, "timeout": timeout}
    result = comm.broadcast(_core.Tracked(tree), root, copy=copy, grad=False, **options)

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        sums = comm.reduce(nest(grads), root=root, **options)
        return by_path(sums) if comm.rank == root else {}

    return Call(comm, tree, result).attach(rule)


def scatter(
    comm: Communicator, tree: Tree, *, root: int, timeout: Timeout, **options: Any
) -> tuple[Tree, SequenceSplit]:
    tree = tree if comm.rank == root else None
    local, split = comm.scatter(_core.Tracked(tree), root, grad=False, timeout=timeout, **options)

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        if (gathered := comm.gather(nest(grads), root, timeout=timeout)) is None:
            return {}
        parts, order = list(map(by_path, gathered)), from_rank_order(split)
        whole = {}
        for path, dim in dims_of(grads, _dims.beside_split(options["dim"], split.dim)).items():
            each = [part[path] for part in parts]
            whole[path] = sum(each) if dim is None else rows_of(torch.cat(each, dim), dim, order)
        return whole

    return Call(comm, tree, local).attach(rule), split


def _to_senders(comm: Communicator, grads: Tensors, timeout: Timeout) -> list[Tensors]:
    """Takes the gradients of a list with a tree from each rank. Gives those of this rank's."""
    by_sender: list[Tensors] = [{} for _ in range(comm.size)]
    for (sender, *path), grad in grads.items():
        by_sender[sender][tuple(path)] = grad
    returned = comm.all_to_all(list(map(nest, by_sender)), copy=True, timeout=timeout)
    return list(map(by_path, returned))


def all_gather(comm: Communicator, tree: Tree, *, timeout: Timeout, **options: Any) -> Tree:
    result = comm.all_gather(_core.Tracked(tree), grad=False, timeout=timeout, **options)

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        first, *others = _to_senders(comm, grads, timeout)
        return {path: sum((other[path] for other in others), grad) for path, grad in first.items()}

    return Call(comm, tree, result, same_paths=False).attach(rule)


def all_to_all(comm: Communicator, trees: Any, *, copy: bool, timeout: Timeout) -> Tree:
    tracked = list(map(_core.Tracked, trees)) if isinstance(trees, list | tuple) else trees
    result = comm.all_to_all(tracked, copy=copy, grad=False, timeout=timeout)

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        returned = enumerate(_to_senders(comm, grads, timeout))
        return {(rank, *path): grad for rank, part in returned for path, grad in part.items()}

    return Call(comm, trees, result, same_paths=False).attach(rule)


def send_recv(
    comm: Communicator, tree: Tree, *, dst: int, src: int, copy: bool, timeout: Timeout
) -> Tree:
    result = comm.send_recv(_core.Tracked(tree), dst, src, copy=copy, grad=False, timeout=timeout)
    sent, received = comm._latest_sent(dst), comm._latest_received(src)

    def rule(grads: Tensors, saved: Tensors) -> Tensors:
        number, back = comm.send_recv((received, nest(grads)), src, dst, copy=True, timeout=timeout)
        if number != sent:
            raise make_error(
                f"ranks disagree on the backward pass to run: rank {comm.rank} has that of its"
                f" SendRecv #{sent}, rank {dst} has that of #{number}",
                "FAILED_PRECONDITION",
            )
        return by_path(back)

    return Call(comm, tree, result, same_paths=False).attach(rule)
