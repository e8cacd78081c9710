"""Meshes and layouts in compiled code, where they are constants that a text describes."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from ._core import Layout, Mesh
from ._errors import Error
from ._pickling import _reduce_mesh
from ._placements import Partial, Replicate, Shard

_PLACEMENTS = {cls.__name__: cls for cls in (Partial, Replicate, Shard)}
_native_init_mesh: Any = Mesh.__init__
_native_init_layout: Any = Layout.__init__


def _literal(value: Any) -> Any:
    """With no symbolic number left in it."""
    if isinstance(value, list | tuple | range):
        return [_literal(item) for item in value]
    if isinstance(value, Mapping):
        return {_literal(key): _literal(item) for key, item in value.items()}
    if isinstance(value, Shard):
        return ["Shard", _literal(value.dim), _literal(value.sizes), value.rule]
    if isinstance(value, Partial):
        return ["Partial", value.op]
    if isinstance(value, Replicate):
        return ["Replicate"]
    return guard_scalar(value) if isinstance(value, int) else value


@functools.lru_cache(maxsize=256)
def text_of_mesh(mesh: Mesh) -> str:
    return repr(_literal(_reduce_mesh(mesh)[1]))


@functools.lru_cache(maxsize=256)
def text_of_layout(layout: Layout) -> str:
    return repr(_literal([text_of_mesh(layout.mesh), layout.placements, layout.shard_order]))


@functools.lru_cache(maxsize=256)
def layout_of_text(text: str) -> Layout:
    mesh, listed, shard_order = ast.literal_eval(text)
    placements = [_PLACEMENTS[name](*fields) for name, *fields in listed]
    return Layout(Mesh(*ast.literal_eval(mesh)), placements, shard_order)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _constant(is_mesh: bool, text: str) -> Mesh | Layout | None:
    try:
        return Mesh(*ast.literal_eval(text)) if is_mesh else layout_of_text(text)
    except (Error, LookupError, SyntaxError, TypeError, ValueError):
        return None


def _made(is_mesh: bool, arguments: list[Any]) -> Any:
    made = _constant(is_mesh, repr(_literal(arguments)))
    if made is None:  # The native constructor takes them, or says what is wrong.
        torch._dynamo.graph_break(msg="treecomm cannot compile a Mesh or Layout of these arguments")
    return made


# What Dynamo traces in place of `__new__`. The objects come out whole, so `__init__` does nothing.


def new_mesh(cls: type, ranks: Any, names: Sequence[str] | None = None) -> Any:
    return _made(True, [ranks, names])


def new_layout(cls: type, mesh: Any, placements: Iterable[Any], shard_order: Any = None) -> Any:
    return _made(False, [mesh._traced, list(placements), shard_order])


# These have no closure, since Dynamo cannot guard that of a constant's method.


def init_mesh(mesh: Mesh, *args: Any, **kwargs: Any) -> None:
    if not torch.compiler.is_dynamo_compiling():
        _native_init_mesh(mesh, *args, **kwargs)


def init_layout(layout: Layout, *args: Any, **kwargs: Any) -> None:
    if not torch.compiler.is_dynamo_compiling():
        _native_init_layout(layout, *args, **kwargs)
