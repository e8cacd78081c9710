"""Containers other than dict, list and tuple, which travel as one of those three and a name."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T", bound=type)

_names: dict[type, str] = {}
_classes: dict[str, type] = {}


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def register(cls: T, name: str | None = None) -> T:
    """Makes a named tuple, a dataclass or an enum keep its type. It also serves as a decorator.

    Only `name` travels, by default the class's module and name. Where that is not registered, the
    value arrives as a tuple, as a dict of its fields, or as the member's value. A dataclass gets
    its fields set, with no call of `__init__` or `__post_init__`.
    """
    if not isinstance(cls, type) or not (
        _is_named_tuple(cls) or dataclasses.is_dataclass(cls) or issubclass(cls, enum.Enum)
    ):
        raise TypeError(f"{cls!r} is neither a named tuple nor a dataclass, nor an enum")
    if issubclass(cls, Mapping):
        raise TypeError(f"{cls!r} is a mapping, and so arrives as a dict")
    _names[cls] = name or f"{cls.__module__}.{cls.__qualname__}"
    _classes[_names[cls]] = cls
    return cls


def registered_name(cls: type) -> str | None:
    return _names.get(cls)


def registered_class(name: str) -> type | None:
    return _classes.get(name)


def as_builtin(value: Any) -> tuple[Any, str] | None:
    """An exact dict, list or tuple with the same children, and the name. None for a leaf."""
    cls = type(value)
    if cls in _names and isinstance(value, enum.Enum):  # Its members may be tuples too.
        return None
    if isinstance(value, tuple):
        return tuple(iter(value)), _names.get(cls, "")
    if isinstance(value, list):
        return list(value), ""
    if isinstance(value, Mapping):
        return dict(value.items()), ""
    if dataclasses.is_dataclass(cls):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(cls)}
        return fields, _names.get(cls, "")
    return None


def rebuild(name: str, children: Any) -> Any:
    """The inverse of `as_builtin`."""
    cls: Any = _classes.get(name)
    if cls is None:
        return children
    if _is_named_tuple(cls):
        if isinstance(children, tuple) and len(children) == len(cls._fields):
            return cls._make(children)
    elif (
        hasattr(cls, "__dataclass_fields__")
        and isinstance(children, dict)
        and {f.name for f in dataclasses.fields(cls)} == set(children)
    ):
        value = object.__new__(cls)
        for field, child in children.items():
            object.__setattr__(value, field, child)
        return value
    raise TypeError(f"what arrived as {name} does not have the fields of this rank's class")
