"""Plain values that the core has no leaf for, which travel as JSON in a leaf of bytes.

A value is a list of its type's name and its parts, which are values too. The names are those of the
table below, and of classes that this process has registered. No other is looked up or imported.
"""

import datetime
import decimal
import enum
import fractions
import importlib
import json
import pathlib
import re
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import _registry
from ._arrays import instance_of
from ._errors import make_error


class _Type(NamedTuple):
    name: str  # Its module and name.
    parts: Callable[[Any], Iterable[Any]]
    make: Callable[..., Any]  # From the parts.


class _NoPlainValueError(Exception):
    pass


def _fields(*names: str) -> Callable[[Any], Iterable[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def _text(value: Any) -> list[str]:
    return [str(value)]


def _in_order(members: Any) -> list[Any]:
    """The same on every rank, so that equal keys have one encoding."""
    return sorted(members, key=lambda member: json.dumps(_to_json(member)))


def _numpy() -> Any:
    return importlib.import_module("numpy")


def _numpy_dtype(text: str) -> Any:
    if not re.fullmatch(r"[<>|][biufcSUMm]\d{1,9}(\[\w+\])?", text):
        raise _NoPlainValueError
    return _numpy().dtype(text)


def _numpy_dtype_parts(dtype: Any) -> list[str]:
    if _numpy_dtype(dtype.str) != dtype or dtype.metadata:
        raise _NoPlainValueError
    return [dtype.str]


def _numpy_type_parts(cls: Any) -> list[Any]:
    if cls not in _numpy().sctypeDict.values():
        raise _NoPlainValueError
    return [_numpy().dtype(cls)]


def _numpy_number(dtype: Any, data: bytes) -> Any:
    if dtype.kind not in "biufc" or len(data) != dtype.itemsize:
        raise _NoPlainValueError
    return _numpy().frombuffer(data, dtype)[0]


def _numpy_time(name: str) -> _Type:
    return _Type(
        f"numpy.{name}",
        lambda value: [int(value.view("int64")), value.dtype],
        lambda ticks, dtype: _numpy().int64(ticks).view(dtype),
    )


def _torch_constant(name: str) -> _Type:
    def make(text: str) -> Any:
        torch = importlib.import_module("torch")
        value = vars(torch)[text.removeprefix("torch.")]  # getattr would import submodules.
        if type(value) is not getattr(torch, name):
            raise _NoPlainValueError
        return value

    return _Type(f"torch.{name}", _text, make)


def _of(cls: Any, parts: Callable[[Any], Iterable[Any]], make: Any = None) -> _Type:
    return _Type(_name_of(cls), parts, make or cls)


def _name_of(cls: type) -> str:
    return f"{cls.__module__.partition('.')[0]}.{cls.__qualname__}"


_CLOCK = "hour", "minute", "second", "microsecond", "tzinfo"
_PATHS = pathlib.PurePosixPath, pathlib.PureWindowsPath, pathlib.PosixPath

_TYPES = {
    known.name: known
    for known in [
        _of(int, lambda value: [hex(value)], lambda text: int(text, 16)),
        _of(float, lambda value: [value.hex()], float.fromhex),
        _of(complex, _fields("real", "imag")),
        _of(bytes, lambda value: [value.hex()], bytes.fromhex),
        _of(bytearray, lambda value: [value.hex()], bytearray.fromhex),
        _of(tuple, list, lambda *parts: parts),
        _of(list, list, lambda *parts: list(parts)),
        _of(dict, dict.items, lambda *items: dict(items)),
        _of(OrderedDict, OrderedDict.items, lambda *items: OrderedDict(items)),
        _of(set, list, lambda *parts: set(parts)),
        _of(frozenset, _in_order, lambda *parts: frozenset(parts)),
        _of(range, _fields("start", "stop", "step")),
        _of(slice, _fields("start", "stop", "step")),
        _of(type(...), _fields()),
        _of(datetime.timedelta, _fields("days", "seconds", "microseconds")),
        _of(datetime.timezone, lambda value: value.__getinitargs__()),
        _of(datetime.date, _fields("year", "month", "day")),
        _of(
            datetime.time,
            _fields("fold", *_CLOCK),
            lambda fold, *parts: datetime.time(*parts, fold=fold),
        ),
        _of(
            datetime.datetime,
            lambda value: [value.date(), value.timetz()],
            datetime.datetime.combine,
        ),
        _of(decimal.Decimal, _text),
        _of(
            fractions.Fraction,
            _fields("numerator", "denominator"),
            lambda numerator, denominator: fractions.Fraction(numerator, denominator),
        ),
        _of(uuid.UUID, _text),
        *(_of(cls, _text) for cls in _PATHS),
        _Type("numpy.dtype", _numpy_dtype_parts, _numpy_dtype),
        _Type(
            "numpy.str_", lambda value: [str.__str__(value)], lambda text: _numpy().str_("" + text)
        ),
        _Type(
            "numpy.bytes_",
            lambda value: [bytes.hex(value)],
            lambda text: _numpy().bytes_(bytes.fromhex(text)),
        ),
        _Type("numpy.number", lambda value: [value.dtype, value.tobytes()], _numpy_number),
        _Type("numpy.type", _numpy_type_parts, lambda dtype: dtype.type),
        _Type("torch.Size", list, lambda *sizes: importlib.import_module("torch").Size(sizes)),
        _numpy_time("datetime64"),
        _numpy_time("timedelta64"),
        _Type("torch.device", _text, lambda text: importlib.import_module("torch").device(text)),
        *(_torch_constant(name) for name in ("dtype", "layout", "memory_format")),
    ]
}


def _to_json(value: Any) -> Any:
    cls = type(value)
    if value is None or cls in (bool, str):
        return value
    if isinstance(value, enum.Enum) and (name := _registry.names.get(cls)):
        return ["enum", name, _to_json(value.value)]
    if isinstance(value, type) and value in _registry.names:
        return ["class", _registry.names[value]]
    known = _TYPES.get(_name_of(cls))
    if instance_of(value, "numpy", "dtype"):
        known = _TYPES["numpy.dtype"]
    elif cls is type and value.__module__ == "numpy":
        known = _TYPES["numpy.type"]
    elif known is None and cls.__module__ == "numpy" and instance_of(value, "numpy", "generic"):
        known = _TYPES["numpy.number"]
    if known is None:
        raise _NoPlainValueError
    return [known.name, *map(_to_json, known.parts(value))]


def _from_json(node: Any) -> Any:
    if node is None or isinstance(node, bool | str):
        return node
    if not isinstance(node, list):
        raise _NoPlainValueError
    name, *parts = node
    if name == "class":
        return _registry.classes[parts[0]]
    if name != "enum":
        return _TYPES[name].make(*map(_from_json, parts))
    cls, value = _registry.classes.get(parts[0]), _from_json(parts[1])
    return cls(value) if cls is not None and issubclass(cls, enum.Enum) else value


def encode(value: Any) -> bytes | None:
    """None unless it is a plain value, as are all its parts."""
    try:
        text = json.dumps(_to_json(value), ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="surrogatepass")
    except _NoPlainValueError:
        return None


def decode(data: bytes) -> Any:
    try:
        return _from_json(json.loads(data.decode(errors="surrogatepass")))
    except Exception as error:
        why = f"a value arrived that this rank cannot make: {data[:100]!r}"
        raise make_error(why, "INVALID_ARGUMENT") from error
