"""The containers of the tensordict package, which keep what is not a tensor in wrappers."""

import sys
from typing import Any

from . import _values
from ._arrays import instance_of
from ._codecs import Codec, Use
from ._errors import make_error


def owns(cls: type) -> bool:
    package = sys.modules.get("tensordict")
    return package is not None and (
        issubclass(cls, package.TensorDictBase) or bool(package.is_tensorclass(cls))
    )


def _entries(value: Any) -> dict[str, Any]:
    if sys.modules["tensordict"].is_tensorclass(value):
        return {name: value.get(name, None) for name in value.__dataclass_fields__}
    return dict(value.items())


def _is_non_tensor(entry: Any) -> bool:
    package = sys.modules["tensordict"]
    return isinstance(entry, package.NonTensorStack | package.NonTensorData)


def _unwrapped(entry: Any, by_rows: bool) -> Any:
    if not _is_non_tensor(entry):
        return entry
    if isinstance(entry, sys.modules["tensordict"].NonTensorStack) or (by_rows and entry.ndim):
        rows = entry.unbind(0) if entry.batch_size[0] else ()
        return [_unwrapped(row, by_rows=True) for row in rows]
    return entry.data


def children_of(value: Any, row_dim: int | None) -> Any:
    """Non-tensor data is a list if it differs by row, or if lists are rows."""
    if _is_non_tensor(value):
        return _unwrapped(value, by_rows=True)
    entries = _entries(value)
    if row_dim and value.batch_dims and any(map(_is_non_tensor, entries.values())):
        why = f"a TensorDict's non-tensor data has its rows along dim 0, not {row_dim}"
        raise make_error(why, "INVALID_ARGUMENT")
    return {key: _unwrapped(entry, row_dim is not None) for key, entry in entries.items()}


def _shows_batch_size(entry: Any) -> bool:
    """After any operation."""
    if owns(type(entry)):
        return not _is_non_tensor(entry) and any(map(_shows_batch_size, _entries(entry).values()))
    return hasattr(entry, "shape")


def _batch_size(child: Any, ndim: int) -> tuple[int, ...]:
    if isinstance(child, list):
        return (
            (len(child), *_batch_size(child[0], ndim - 1)) if ndim > 1 and child else (len(child),)
        )
    if isinstance(child, dict):  # Its own class is not registered.
        return _batch_size(next(iter(child.values())), ndim)
    return tuple(child.shape[:ndim])


def _stacked(rows: Any, batch_size: tuple[int, ...]) -> Any:
    package = sys.modules["tensordict"]
    if not batch_size:
        return package.NonTensorData(rows, batch_size=[])
    if len(rows) != batch_size[0]:
        raise ValueError(
            f"a TensorDict has {batch_size[0]} rows, but non-tensor data for {len(rows)};"
            ' pass lists="rows"'
        )
    if not rows:
        return package.NonTensorData(None, batch_size=batch_size)
    return package.NonTensorStack(*(_stacked(row, batch_size[1:]) for row in rows))


def _non_tensor(rows: Any, batch_size: tuple[int, ...], was_uniform: bool) -> Any:
    cells = rows
    for _ in batch_size[1:]:
        cells = [cell for row in cells for cell in row]
    first = _values.encode(cells[0]) if was_uniform and cells else None
    if first and all(_values.encode(cell) == first for cell in cells):
        return sys.modules["tensordict"].NonTensorData(cells[0], batch_size=batch_size)
    return _stacked(rows, batch_size)


def codec(cls: Any) -> Codec:
    package = sys.modules["tensordict"]
    if not issubclass(cls, package.TensorDict) and not package.is_tensorclass(cls):
        raise TypeError(f"{cls!r} is a view of other TensorDicts; pass encode= and decode=")

    def open_(value: Any, use: Use) -> tuple[Any, Any]:
        entries = _entries(value)
        by_rows = use.row_dim is not None and value.batch_dims > 0
        # Those that travel as a list, and whether each was the same for all rows.
        lists = {
            key: isinstance(entry, package.NonTensorData)
            for key, entry in entries.items()
            if isinstance(entry, package.NonTensorStack) or (by_rows and _is_non_tensor(entry))
        }
        nested = [k for k, x in entries.items() if owns(type(x)) and not _is_non_tensor(x)]
        sized = [key for key, entry in entries.items() if _shows_batch_size(entry)]
        # An operation may change the batch size, so it is read from an entry where that can be.
        model = next(iter([*sized, *lists]), None) if value.batch_dims else None
        size = value.batch_dims if model is not None else tuple(value.batch_size)
        names = list(value.names) if any(value.names) else None
        on_device = sized[0] if sized and value.device is not None else None
        return children_of(value, use.row_dim), (model, size, names, lists, nested, on_device)

    def close(children: Any, context: Any) -> Any:
        model, size, names, lists, nested, on_device = context
        batch_size = size if model is None else _batch_size(children[model], size)
        made = package.TensorDict({}, batch_size=batch_size, names=names)
        for key, child in children.items():
            if key in lists:
                made.set(key, _non_tensor(child, batch_size, lists[key]))
            elif key in nested and owns(type(child)) and child.is_empty():
                made.set(key, type(child)({}, batch_size + child.batch_size[len(batch_size) :]))
            elif key in nested or instance_of(child, "torch", "Tensor"):
                made.set(key, child)
            elif child is not None or not package.is_tensorclass(cls):
                made.set_non_tensor(key, child)
        if on_device is not None:
            made = made.to(made.get(on_device).device)
        if package.is_tensorclass(cls):
            return cls.from_tensordict(made)
        return (
            made if cls is package.TensorDict else cls(dict(made.items()), batch_size, names=names)
        )

    return Codec(open_, close)
