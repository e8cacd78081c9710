"""Sends Dynamo, which cannot trace native code, to a Python form of each native method."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import eval_frame
from torch._dynamo.comptime import comptime
from torch.compiler import is_dynamo_compiling

from ._arrays import Spec
from ._core import Communicator, Layout, Mesh, Prepared, SequenceSplit, Trace, Work

_OLDEST_TORCH = "2.13"
_OPERATIONS = (
    "dispatch",
    "undispatch",
    "seq_to_heads",
    "heads_to_seq",
    "all_gather_concat",
    "reshard",
    "all_reduce",
)

Function = Callable[..., Any]


def _either(native: Function, traced: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return traced(*args, **kwargs)
        return native(*args, **kwargs)

    return call


def _replace(cls: type, name: str, function: Function, static: bool = False) -> None:
    """Keeps the name, the help and the signature."""
    native = getattr(cls, name)
    function.__name__, function.__qualname__ = name, f"{cls.__name__}.{name}"
    function.__doc__ = native.__doc__
    member: Any = staticmethod(function) if static else function
    if signature := getattr(native, "__nb_signature__", None):
        vars(function)["__nb_signature__"] = member.__nb_signature__ = signature
    setattr(cls, name, member)


def _hook(cls: type, name: str, traced: Function, static: bool = False) -> None:
    member: Any = getattr(cls, name)
    if isinstance(member, property):
        assert member.fget is not None
        setattr(cls, name, property(_either(member.fget, traced), doc=member.__doc__))
    else:
        _replace(cls, name, _either(member, traced), static)


def _like_pybind11(function: Function) -> Any:
    """The function as an `instancemethod`, by which Dynamo knows the members of native classes.

    It reads a property with such a getter, and again in its guards, and does not trace the getter.
    It breaks the graph at such a method, whereas it would call one of nanobind's without `self`.
    """
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
    return signature(("PyInstanceMethod_New", ctypes.pythonapi))(function)


def _break_graph_at_other_methods() -> None:
    native_method = type(vars(Communicator)["barrier"])
    for cls in (Communicator, Layout, Mesh, Prepared, SequenceSplit, Trace, Work):
        for name, member in list(vars(cls).items()):
            if isinstance(member, native_method) and not name.startswith("_"):
                setattr(cls, name, _like_pybind11(member))


def _never_compile_alone() -> None:
    """After a graph break at a call, Dynamo leaves that call and all beneath it to Python."""
    code = _either(len, len).__code__
    if hasattr(eval_frame, "set_code_exec_strategy"):
        skip = eval_frame.FrameAction.SKIP
        eval_frame.set_code_exec_strategy(code, eval_frame.FrameExecStrategy(skip, skip))
    else:  # PyTorch 2.6 can skip only the call itself.
        eval_frame.skip_code(code)


def _needing_newer_torch(native: Function) -> Function:
    def break_graph(context: Any) -> None:
        context.graph_break(f"treecomm's operations compile on PyTorch {_OLDEST_TORCH} or newer")

    def traced(*args: Any, **kwargs: Any) -> Any:
        comptime(break_graph)
        return native(*args, **kwargs)

    return traced


def _hook_for_old_torch() -> None:
    for name in _OPERATIONS:
        _hook(Communicator, name, _needing_newer_torch(getattr(Communicator, name)))
    for cls, names in (
        (Communicator, ("rank", "size", "device")),
        (SequenceSplit, ("dim", "length", "sizes")),
    ):
        for name in names:
            native = getattr(cls, name)
            setattr(cls, name, property(_like_pybind11(native.fget), doc=native.__doc__))


def _hook_for_tracing() -> None:
    from . import _compile_layouts, _compile_methods, _compile_operators, _compile_split

    for cls, getter in (
        (Communicator, _compile_operators.Handle),
        (SequenceSplit, _compile_split.TracedSplit.of_native),
        (Mesh, _compile_layouts.text_of_mesh),
        (Layout, _compile_layouts.text_of_layout),
    ):
        cls._traced = property(_like_pybind11(getter))  # type: ignore[union-attr]
    for name in (*_OPERATIONS, "rank", "size", "device"):
        _hook(Communicator, name, getattr(_compile_methods, name))
    _hook(Spec, "__init__", _compile_methods.init_spec)

    for name in ("balanced", "zigzag", "interleaved", "of_documents"):
        _hook(SequenceSplit, name, getattr(_compile_split, name), static=True)
    for name in ("dim", "length", "sizes", "order", "documents", "ranges", "along"):
        _hook(SequenceSplit, name, _compile_split.member(name))

    for cls, new in (
        (SequenceSplit, _compile_split.new),
        (Mesh, _compile_layouts.new_mesh),
        (Layout, _compile_layouts.new_layout),
    ):
        torch.compiler.substitute_in_graph(cls.__new__, skip_signature_check=True)(new)
    _replace(Mesh, "__init__", _compile_layouts.init_mesh)
    _replace(Layout, "__init__", _compile_layouts.init_layout)


@functools.cache
def install() -> None:
    _never_compile_alone()
    if torch.__version__ < _OLDEST_TORCH + ".0.dev0":  # PyTorch's string compares as a version.
        _hook_for_old_torch()
    else:
        _hook_for_tracing()
    _break_graph_at_other_methods()
