"""Keys that are neither a str nor an int of 64 bits.

The core knows only those two, and matches them exactly. So all keys that are equal in Python stand
for one plainest key: True, 1.0 and np.int64(1) for 1. The tag of their dict has the originals.
"""

import decimal
import fractions
import numbers
from typing import Any

from . import _values
from ._arrays import instance_of
from ._errors import make_error

_MARK = b"\xff\xfe"  # kForeignKeyMark in core/tree/path.h.


def _plainest(key: Any) -> Any:
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, bytes):
        return bytes(memoryview(key))
    if isinstance(key, tuple):
        return tuple(map(_plainest, key))
    if isinstance(key, frozenset):
        return frozenset(map(_plainest, key))
    if instance_of(key, "numpy", "generic") and key.dtype.kind in "biufc":
        key = key.item()
    if isinstance(key, complex) and key.imag == 0:
        key = key.real
    if isinstance(key, numbers.Rational | float | decimal.Decimal):
        if isinstance(key, float | decimal.Decimal) and not decimal.Decimal(key).is_finite():
            return float(key)
        exact = fractions.Fraction(key)
        if exact.denominator == 1:
            return int(exact)
        return float(exact) if abs(exact) < 2**53 and float(exact) == exact else exact
    return key


def _show(key: Any) -> str:
    """As repr, but the same on every rank."""
    if isinstance(key, frozenset):
        return "{" + ", ".join(sorted(map(_show, key))) + "}"
    if isinstance(key, tuple):
        return "(" + ", ".join(map(_show, key)) + ",)"[len(key) != 1 :]
    return repr(key)


def for_core(key: Any) -> int | str | bytes:
    plain = _plainest(key)
    if type(plain) is str or (type(plain) is int and -(2**63) <= plain < 2**63):
        return plain
    if (encoded := _values.encode(plain)) is None:
        why = f"a key must be a plain value, not {key!r} of type {type(key).__name__}"
        raise make_error(why, "INVALID_ARGUMENT")
    return _MARK + _show(plain).encode(errors="backslashreplace") + b"\xff" + encoded


def from_bytes(data: bytes) -> Any:
    return _values.decode(data.rpartition(b"\xff")[2])
