"""Mappings other than dict, such as transformers' ModelOutput and BatchEncoding."""

import collections
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from . import _values
from ._arrays import type_name
from ._codecs import Codec, Use
from ._errors import warn

# A defaultdict keeps its factory if it is one of these.
_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str)}


def _attributes(value: Any, items: dict[Any, Any]) -> dict[str, Any]:
    """What the mapping holds beside its items."""
    return {
        name: held
        for name, held in getattr(value, "__dict__", {}).items()
        if name not in items and not (isinstance(held, Mapping) and held.keys() == items.keys())
    }


def _warn_of(value: Any, dropped: dict[str, Any], becomes: str) -> None:
    # A private attribute counts if a property shows it, or if it is an array.
    names = [
        name.lstrip("_")
        for name, held in dropped.items()
        if held is not None
        and (name[:1] != "_" or hasattr(type(value), name.lstrip("_")) or hasattr(held, "shape"))
    ]
    if names:
        warn(
            f"a {type_name(value)} {becomes} without its {', '.join(names)}. To keep all, call"
            " treecomm.register for its class, if need be with encode= and decode=."
        )


def as_dict(value: Mapping[Any, Any]) -> dict[Any, Any]:
    """For one that is not registered."""
    items = dict(value.items())
    _warn_of(value, _attributes(value, items), "arrives as a dict,")
    return items


def _restore(value: Any, attributes: dict[str, Any], items: dict[Any, Any]) -> None:
    """Sets them, but for those in which the mapping keeps its items: they are the input's."""
    held = [key for key, child in items.items() if value[key] is child]
    for name, attribute in attributes.items():
        before = dict(vars(value))
        vars(value)[name] = attribute
        if value.keys() != items.keys() or any(value[key] is not items[key] for key in held):
            vars(value).update(before)


def _candidates(cls: Any, items: dict[Any, Any]) -> Iterator[Any]:
    """Mappings differ in how they are made. These are the usual ways."""
    fields = getattr(cls, "__dataclass_fields__", None)
    if fields is None:
        with contextlib.suppress(TypeError, ValueError):
            yield cls(items)
        with contextlib.suppress(TypeError, ValueError):
            yield cls(**items)
    with contextlib.suppress(TypeError):
        value = cls(**{key: items[key] for key in fields if key in items}) if fields else None
        if value is None:  # As copy does.
            value = cls.__new__(cls)
            if isinstance(value, collections.UserDict):
                value.data = {}
        for key, child in items.items():
            value[key] = child
        yield value


def codec(cls: Any) -> Codec:
    def open_(value: Any, use: Use) -> tuple[Any, Any]:
        items = dict(value.items())
        attributes = _attributes(value, items)
        plain = {name: held for name, held in attributes.items() if _values.encode(held)}
        dropped = {name: held for name, held in attributes.items() if name not in plain}
        factory = value.default_factory if isinstance(value, collections.defaultdict) else None
        factory_name = next((name for name, known in _FACTORIES.items() if known is factory), None)
        if factory is not None and factory_name is None:
            dropped["default_factory"] = factory
        _warn_of(value, dropped, "arrives")
        return items, (plain, factory_name) if plain or factory_name else None

    def close(items: Any, context: Any) -> Any:
        plain, factory_name = context or ({}, None)
        for value in _candidates(cls, items):
            if set(value.keys()) == set(items):
                _restore(value, plain, items)
                if factory_name:
                    value.default_factory = _FACTORIES[factory_name]
                return value
        raise TypeError(
            f"cannot make a {cls.__qualname__} from its items; register it with decode="
        )

    return Codec(open_, close)
