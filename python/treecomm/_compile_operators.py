"""The custom operators `torch.ops.treecomm.*`. When a graph runs, each makes the eager call.

An operator takes the arguments of _compile_arguments, of which the first number names the
communicator. It returns a tensor for each leaf, and then the call's number, by which ranks make
sure that they run the backward pass of the same call.

All have an ordered effect, so the compiler keeps every one, and in the program's order.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from typing import Any

import torch
from torch.fx.experimental.sym_node import DynamicInt
from torch.utils import checkpoint

from . import _compile_results
from ._compile_arguments import Description, decode, parse
from ._core import Communicator
from ._errors import make_error
from ._paths import Prefix, leaf_at, name_of, nest

Tensors = list[torch.Tensor]

_COMMON: dict[str, Any] = {"out": None, "copy": False, "timeout": None}
_SUMMATION = {"deterministic": False, "fast_halves": False, "any_order": False}
_ROWS = _COMMON | {"split": None, "check": True}
_EXCHANGE = _ROWS | {"head_dim": 1, "seq_dim": None}
# The options of each operation, as in _core.pyi.
DEFAULTS: dict[str, dict[str, Any]] = {
    "dispatch": _ROWS
    | {"dim": ..., "order": "balanced"}
    | dict.fromkeys(["sizes", "lists", "documents", "seq_dim"]),
    "undispatch": _ROWS | {"dim": ..., "lists": None},
    "seq_to_heads": _EXCHANGE | dict.fromkeys(["groups", "queries", "query_heads"]),
    "heads_to_seq": _EXCHANGE | {"heads": None},
    "all_gather_concat": _COMMON | {"dim": 0} | dict.fromkeys(["lists", "order", "length", "pad"]),
    "reshard": _COMMON
    | _SUMMATION
    | {"check": True}
    | dict.fromkeys(["src", "dst", "global_shapes"]),
    "all_reduce": _SUMMATION
    | {"op": "sum", "missing": "error", "check": True}
    | dict.fromkeys(["weight", "default_op", "grad", "timeout"]),
}
# What Inductor assumes of an operator's results, in bytes.
_ALIGNMENT = 16


_next_number = itertools.count(2)  # Dynamo treats 0 and 1 apart.
_numbers: weakref.WeakKeyDictionary[Communicator, int] = weakref.WeakKeyDictionary()
_communicators: weakref.WeakValueDictionary[int, Communicator] = weakref.WeakValueDictionary()


class Handle:
    """What compiled code knows of a communicator.

    The number means something only in this process, so it is an input of the graph, and never a
    constant in one that is cached.
    """

    def __init__(self, comm: Communicator) -> None:
        if (number := _numbers.get(comm)) is None:
            number = _numbers[comm] = next(_next_number)
            _communicators[number] = comm
        self.number = DynamicInt(number)
        self.rank, self.size, self.device = comm.rank, comm.size, comm.device


def _communicator(number: int) -> Communicator:
    if (comm := _communicators.get(number)) is None:
        why = "the communicator of a compiled call is gone; keep it until the backward pass has run"
        raise make_error(why, "INVALID_ARGUMENT")
    return comm


def _as_promised(results: Tensors, devices: list[str], inputs: Tensors) -> Tensors:
    """Each is contiguous and has memory of its own, which the compiler is free to write."""
    storages = [x.untyped_storage() for x in inputs]
    taken = [(start := storage.data_ptr(), start + storage.nbytes()) for storage in storages]
    starts = set()
    owned = []
    for result, device in zip(results, devices, strict=True):
        x = result.detach().to(device)
        address = x.data_ptr()
        shared = address in starts or any(start <= address < end for start, end in taken)
        if not x.numel():
            x = x.new_empty(x.shape)
        elif shared or x.storage_offset() or address % _ALIGNMENT or not x.is_contiguous():
            x = x.clone(memory_format=torch.contiguous_format)
        starts.add(address)
        owned.append(x)
    return owned


def _check_promise(
    operation: str,
    comm: Communicator,
    call: Description,
    expected: list[_compile_results.Result],
    result: Any,
    options: dict[str, Any],
) -> None:
    """Takes one more small call, since unequal parts can give some ranks the shape they expect."""
    forms = {leaf.path: (x.dtype, x.shape) for leaf, x in zip(call.leaves, expected, strict=True)}
    complaint = None
    for path, leaf in Prefix(result).values.items():
        form = (leaf.dtype, list(leaf.shape)) if isinstance(leaf, torch.Tensor) else leaf
        if form != forms.get(path):
            complaint = f"at {name_of(path)} rank {comm.rank} got {form}, not {forms.get(path)}"
            break
    complaints = comm.all_gather(complaint, timeout=options.get("timeout"))
    if first := next(filter(None, complaints), None):
        remedy = _compile_results.remedy(operation, options)
        why = f"a compiled {operation} assumes that the ranks' parts are equal, but {first}"
        raise make_error(f"{why}; {remedy}", "FAILED_PRECONDITION")


def _forward(operation: str, text: str, tensors: Tensors, numbers: list[int]) -> Tensors:
    call, comm = parse(text), _communicator(numbers[0])
    options = decode(call.options, tensors, numbers)
    # With the flags that the program's tensors had, the call gives the eager errors and warnings.
    leaves = [
        x.detach().requires_grad_(leaf.requires_grad)
        for leaf, x in zip(call.leaves, tensors, strict=False)
    ]
    with torch.set_grad_enabled(call.grad_enabled):
        result = getattr(comm, operation)(decode(call.tree, leaves, ()), **options)
    number = torch.tensor(comm._latest_collective(), device="cpu")
    if operation == "dispatch":
        result = result[0]
    if _compile_results.remedy(operation, options):
        expected = _compile_results.promised(operation, call, tensors, numbers)
        _check_promise(operation, comm, call, expected, result, options)
    results = [leaf_at(result, leaf.path) for leaf in call.leaves]
    return [*_as_promised(results, [call.device] * len(results), tensors), number]


def _fake_forward(operation: str, text: str, tensors: Tensors, numbers: list[int]) -> Tensors:
    results = _compile_results.promised(operation, parse(text), tensors, numbers)
    fakes = []
    for shape, dtype, device in results:
        # A negative size comes from a bad argument, which the call reports.
        sizes = [max(size, 0) if isinstance(size, int) else size for size in shape]
        fakes.append(torch.empty(sizes, dtype=dtype, device=device))
    return [*fakes, torch.empty((), dtype=torch.int64, device="cpu")]


class _AlreadyCalled:
    """A communicator whose first call of one operation moves nothing, and returns `result`."""

    def __init__(self, comm: Communicator, operation: str, result: Any, number: int) -> None:
        self._comm, self._number = comm, number

        def first_call(*args: Any, **kwargs: Any) -> Any:
            delattr(self, operation)
            return result

        setattr(self, operation, first_call)

    def _latest_collective(self) -> int:
        return self._number

    def __getattr__(self, name: str) -> Any:
        return getattr(self._comm, name)


def _input_shapes(call: Description, sizes: list[int]) -> list[list[int]]:
    remaining = iter(sizes)
    return [list(itertools.islice(remaining, leaf.ndim)) for leaf in call.leaves]


def _backward(
    operation: str,
    text: str,
    grads: Tensors,
    saved: Tensors,
    numbers: list[int],
    sizes: list[int],
) -> Tensors:
    """Builds the eager call's node of the autograd graph again, from placeholders, and runs it.

    `saved` has the call's number, the options' tensors, and the leaves if their values matter.
    """
    from . import _autograd, _gradients_on_request  # They need the whole package to be imported.

    call, (number, *tensors) = parse(text), saved
    if not _needs_values(operation, text):
        tensors[:0] = [
            torch.empty((), dtype=leaf.dtype, device=leaf.device).expand(shape)
            for leaf, shape in zip(call.leaves, _input_shapes(call, sizes), strict=True)
        ]
    options = DEFAULTS[operation] | decode(call.options, tensors, numbers)
    options.pop("grad", None)
    if operation == "reshard":  # The rule learns what a text means only from a real call.
        for side in ("src", "dst"):
            options[side] = nest(_compile_results.layouts_of_leaves(call, options[side]))
    tracked = [i for i, leaf in enumerate(call.leaves) if leaf.requires_grad]
    results: list[torch.Tensor | None] = [None] * len(call.leaves)
    for i, grad in zip(tracked, grads, strict=True):
        tensors[i], results[i] = (x.detach().requires_grad_() for x in (tensors[i], grad))
    result = decode(call.tree, results, ())
    if operation == "dispatch":
        result = result, decode(call.split, tensors, numbers)
    comm = _AlreadyCalled(_communicator(numbers[0]), operation, result, int(number))
    rules = _gradients_on_request if operation == "all_reduce" else _autograd
    with torch.enable_grad():
        tied = getattr(rules, operation)(comm, decode(call.tree, tensors, ()), **options)
    if operation == "dispatch":
        tied = tied[0]
    outputs = [leaf_at(tied, call.leaves[i].path) for i in tracked]
    moved = torch.autograd.grad(outputs, [tensors[i] for i in tracked], grads)
    return _as_promised(list(moved), [call.leaves[i].device for i in tracked], [*grads, *saved])


def _fake_backward(
    text: str, grads: Tensors, saved: Tensors, numbers: list[int], sizes: list[int]
) -> Tensors:
    call = parse(text)
    return [
        torch.empty(shape, dtype=leaf.dtype, device=leaf.device)
        for leaf, shape in zip(call.leaves, _input_shapes(call, sizes), strict=True)
        if leaf.requires_grad
    ]


@functools.lru_cache(maxsize=1024)
def _needs_values(operation: str, text: str) -> bool:
    """Only the gradient of a minimum or a maximum depends on the inputs' values."""
    return operation == "reshard" and _compile_results.reduces_to_extremes(parse(text))


def _save(operation: str, ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    ctx.text, tensors, ctx.numbers = inputs
    leaves = parse(ctx.text).leaves
    ctx.count = len(tensors)
    ctx.sizes = [size for x in tensors[: len(leaves)] for size in x.shape]
    first_saved = 0 if _needs_values(operation, ctx.text) else len(leaves)
    ctx.save_for_backward(output[-1], *tensors[first_saved:])
    ctx.mark_non_differentiable(*(output[i] for i, x in enumerate(leaves) if not x.requires_grad))


def _differentiate(operation: str, ctx: Any, grads: Tensors) -> tuple[Any, ...]:
    tracked = [i for i, leaf in enumerate(parse(ctx.text).leaves) if leaf.requires_grad]
    backward = getattr(torch.ops.treecomm, f"{operation}_backward")
    incoming = [grads[i] for i in tracked]
    moved = backward(ctx.text, incoming, list(ctx.saved_tensors), ctx.numbers, ctx.sizes)
    by_index = dict(zip(tracked, moved, strict=True))
    return None, [by_index.get(i) for i in range(ctx.count)], None


def _never_recompute(mode: Any, operator: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Has a checkpoint inside a compiled function keep an operator's results.

    Otherwise each rank's compiler would choose, by that rank's sizes, which calls to repeat.
    """
    policy = mode.policy_fn
    mode.policy_fn = lambda *args, **kwargs: checkpoint.CheckpointPolicy.MUST_SAVE
    try:
        return mode.__torch_dispatch__(operator, types, args, kwargs)
    finally:
        mode.policy_fn = policy


def _define(name: str, arguments: str, real: Any, fake: Any) -> Any:
    operator = torch.library.custom_op(
        f"treecomm::{name}",
        real,
        mutates_args=(),
        schema=f"(str text, {arguments}) -> Tensor[]",
        # Inputs may have any strides. Ranks agree on the host, which a CUDA graph would skip.
        tags=(torch.Tag.flexible_layout, torch.Tag.cudagraph_unsafe),
    )
    operator.register_fake(fake)
    operator.register_effect(torch.library.EffectType.ORDERED)
    return operator


def _define_both_passes(operation: str) -> None:
    def bound(function: Any) -> Any:
        return functools.partial(function, operation)

    arguments = "Tensor[] tensors, SymInt[] numbers"
    forward = _define(operation, arguments, bound(_forward), bound(_fake_forward))
    forward.register_autograd(bound(_differentiate), setup_context=bound(_save))
    forward.register_torch_dispatch(checkpoint._CachingTorchDispatchMode, _never_recompute)
    arguments = "Tensor[] grads, Tensor[] saved, SymInt[] numbers, SymInt[] sizes"
    _define(f"{operation}_backward", arguments, bound(_backward), _fake_backward)


for _operation in DEFAULTS:
    _define_both_passes(_operation)
