"""Containers other than dict, list and tuple, which travel as one of those three and a tag.

A tag has up to three fields, with a zero between them: the name of a registered class, what that
needs beside its children, and a dict's odd keys. The last two are encoded plain values.
"""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from . import _codecs, _mappings, _registry, _tensordicts, _values
from ._arrays import instance_of, type_name
from ._codecs import Codec, Use
from ._errors import make_error

T = TypeVar("T", bound=type)

# Classes do not have these names, with their spaces.
_ARRAY, _SIZE = "numpy rows", "torch size"
_codec_of_name: dict[str, Codec] = {_ARRAY: _codecs.ARRAY_OF_ROWS, _SIZE: _codecs.TORCH_SIZE}


def register(
    cls: T,
    name: str | None = None,
    *,
    encode: Callable[[Any], Any] | None = None,
    decode: Callable[[Any], Any] | None = None,
) -> T:
    """Makes instances of a class keep their type. It also serves as a decorator.

    It takes a named tuple, a dataclass, an enum, a mapping, or a type in PyTorch's pytree registry.
    For any other class, `encode` turns an instance into a tree, and `decode` turns that back.

    Only `name` travels, by default the class's module and name. Where that is not registered, the
    value arrives as a tuple, a dict, the member's value, or what `encode` gave. A dataclass gets
    its fields set, with no call of `__init__` or `__post_init__`.
    """
    if not isinstance(cls, type):
        raise TypeError(f"{cls!r} is not a class")
    if _codecs.is_built_in(cls):
        raise TypeError(f"{cls!r} travels as it is, and cannot be registered")
    name = name or f"{cls.__module__}.{cls.__qualname__}"
    if "\0" in name or name in (_ARRAY, _SIZE):
        raise ValueError(f"a class cannot have the name {name!r}")
    if encode is not None or decode is not None:
        if not callable(encode) or not callable(decode):
            raise TypeError("encode and decode must both be functions")
        _codec_of_name[name] = _codecs.of_functions(encode, decode)
    elif issubclass(cls, enum.Enum):
        _codec_of_name.pop(name, None)  # Its members are values.
    else:
        _codec_of_name[name] = _codec_for(cls)
    _registry.names[cls] = name
    _registry.classes[name] = cls
    return cls


def _codec_for(cls: type) -> Codec:
    if _tensordicts.owns(cls):
        return _tensordicts.codec(cls)
    if issubclass(cls, Mapping):
        return _mappings.codec(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _codecs.of_named_tuple(cls)
    if dataclasses.is_dataclass(cls):
        return _codecs.of_dataclass(cls)
    if codec := _codecs.of_pytree_node(cls):
        return codec
    raise TypeError(
        f"{cls!r} is neither a named tuple nor a dataclass, an enum, a mapping or a node of"
        " PyTorch's pytrees; pass encode= and decode="
    )


def _text(value: Any) -> str | None:
    encoded = _values.encode(value)
    return None if encoded is None else encoded.decode(errors="surrogatepass")


def _value(text: str) -> Any:
    return _values.decode(text.encode(errors="surrogatepass"))


def _opened(value: Any, name: str, use: Use) -> tuple[Any, str]:
    children, context = _codec_of_name[name].open(value, use)
    if context is None:
        return children, name
    if (text := _text(context)) is None:
        why = f"a {type_name(value)} has more than its children and plain values: {context!r}"
        raise make_error(f"{why}; register it with encode= and decode=", "INVALID_ARGUMENT")
    return children, f"{name}\0{text}"


def as_builtin(
    value: Any, in_place: bool = False, row_dim: int | None = None
) -> tuple[Any, str] | None:
    """An exact dict, list or tuple with the same children, and the tag. None for a leaf."""
    cls = type(value)
    if cls in (dict, list, tuple):
        return value, ""
    if name := _registry.names.get(cls):
        return _opened(value, name, Use(in_place, row_dim)) if name in _codec_of_name else None
    if isinstance(value, tuple):
        return tuple(iter(value)), _SIZE if instance_of(value, "torch", "Size") else ""
    if isinstance(value, list):
        return list(value), ""
    if isinstance(value, Mapping):
        if _tensordicts.owns(cls):
            return _tensordicts.children_of(value, row_dim), ""
        return _mappings.as_dict(value), ""
    if dataclasses.is_dataclass(cls):
        return _codecs.fields_of(value), ""
    return None


def array_as_rows(value: Any, dim: int) -> tuple[Any, str] | None:
    """The same for a NumPy array of strings or objects."""
    if instance_of(value, "numpy", "ndarray") and value.ndim and value.dtype.kind in "USOT":
        return _opened(value, _ARRAY, Use(row_dim=dim))
    return None


def tag_with_keys(tag: str, keys: list[Any]) -> str:
    """A key that is no plain value, such as a str of a class of its own, arrives as its like."""
    name, _, context = tag.partition("\0")
    return f"{name}\0{context}\0{_text([key for key in keys if _text(key) is not None])}"


def rebuild(tag: str, children: Any) -> Any:
    """The inverse of `as_builtin`."""
    name, context, keys, *_ = *tag.split("\0"), "", ""
    if keys and isinstance(children, dict):
        originals = {key: key for key in _value(keys)}
        children = {originals.get(key, key): child for key, child in children.items()}
    if codec := _codec_of_name.get(name):
        return codec.close(children, _value(context) if context else None)
    return children[0] if context == _text(_codecs.WRAPPED) else children
