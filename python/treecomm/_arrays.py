"""The uncommon cases of PyTorch tensors and NumPy arrays. native/arrays.cc has the common ones."""

import functools
import importlib
import operator
import sys
import weakref
from collections.abc import Iterable
from typing import Any

from ._errors import make_error

# From treecomm's names to those of PyTorch and NumPy, in the order of the C++ enum.
_DTYPES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "complex64": "complex64",
    "complex128": "complex128",
    "f8e4m3fnuz": "float8_e4m3fnuz",
    "f8e5m2fnuz": "float8_e5m2fnuz",
    "f8e8m0fnu": "float8_e8m0fnu",
    "f4e2m1fnx2": "float4_e2m1fn_x2",
}
_LONG_NAMES = list(_DTYPES.values())
_NUMBERS = {name: number for number, names in enumerate(_DTYPES.items()) for name in names}

# LeafTag in native/trees.cc.
_UNTAGGED, _NUMPY, _NUMPY_SCALAR = range(3)


def _refuse(why: str) -> Exception:
    return make_error(why, "INVALID_ARGUMENT")


def _number_of(dtype: Any) -> int:
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if name not in _NUMBERS:
        raise _refuse(f"treecomm has no dtype like {dtype}")
    return _NUMBERS[name]


class Spec:
    """A dtype and a shape with no elements, for where only those matter.

    `dtype` is PyTorch's, NumPy's, or a name such as "bf16". Any tensor serves as its own spec.
    """

    __module__ = "treecomm"
    __slots__ = ("dtype", "shape")

    def __init__(self, dtype: Any, shape: Iterable[int]) -> None:
        _number_of(dtype)
        self.dtype = dtype
        self.shape = tuple(map(operator.index, shape))

    def __repr__(self) -> str:
        return f"Spec({self.dtype!r}, {self.shape})"


def instance_of(value: Any, module: str, cls: str) -> bool:
    """Without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), cls, ()))


def _plain_tensor(tensor: Any) -> Any:
    import torch

    if instance_of(tensor, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"):
        return _plain_tensor(tensor.wait())
    if instance_of(tensor, "torch.distributed.tensor", "DTensor"):
        raise _refuse(
            "a DTensor is no leaf; use to_local(), transfer or treecomm.torch.redistribute"
        )
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise _refuse(f"a {type_name(tensor)} does not keep its elements as a plain tensor does")
    return tensor.as_subclass(torch.Tensor)


def as_leaf(value: Any, in_place: bool) -> tuple[Any, int] | None:
    """What stands for `value`, and its tag. None for an object that cannot travel.

    It is an exact Tensor, ndarray or float, or else a spec's dtype number and shape.
    """
    if isinstance(value, Spec):
        is_numpy = isinstance(value.dtype, type) or instance_of(value.dtype, "numpy", "dtype")
        return (_number_of(value.dtype), value.shape), _NUMPY if is_numpy else _UNTAGGED
    if instance_of(value, "torch", "Tensor"):
        exact = type(value) in (sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter)
        return value if exact else _plain_tensor(value), _UNTAGGED
    if instance_of(value, "numpy.ma", "MaskedArray"):
        raise _refuse("a masked array would lose its mask; pass its data and its mask")
    if instance_of(value, "numpy", "ndarray"):
        if number_of_numpy_dtype(value.dtype) is None:
            return None
        return sys.modules["numpy"].asarray(value), _NUMPY
    if instance_of(value, "numpy", "generic") and number_of_numpy_dtype(value.dtype) is not None:
        if isinstance(value, float):  # It meets plain floats on other ranks.
            return float(value), _NUMPY_SCALAR
        array = sys.modules["numpy"].asarray(value)
        array.flags.writeable = not in_place
        return array, _NUMPY_SCALAR
    return None


def as_numpy_scalar(value: Any) -> Any:
    if isinstance(value, float):
        return importlib.import_module("numpy").float64(value)
    return value[()] if instance_of(value, "numpy", "ndarray") and value.ndim == 0 else value


def type_name(value: Any) -> str:
    cls = type(value)
    name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
    return f"{name} of {value.dtype}" if instance_of(value, "numpy", "ndarray") else name


def viewable_copy(array: Any, in_place: bool) -> Any:
    """Of an array whose memory does not hold its values as treecomm reads them."""
    is_torch = instance_of(array, "torch", "Tensor")
    if in_place:
        what = (
            "conjugated or negated view" if is_torch else "byte-swapped or unevenly strided array"
        )
        raise _refuse(f"a {what} cannot be used in place; pass a copy")
    if is_torch:
        return array.detach().resolve_conj().resolve_neg()
    return array.astype(array.dtype.newbyteorder("="), order="C")


@functools.cache
def has_torch() -> bool:
    try:
        importlib.import_module("torch")
    except ImportError:
        return False
    return True


def describe_tensor(tensor: Any) -> tuple[int, Any, Any, int | None, int]:
    """Its dtype number, shape, strides, address or None, and GPU or -1."""
    if tensor.is_nested or str(tensor.layout) != "torch.strided":
        raise _refuse("only dense tensors travel; pass the parts of a sparse or nested one")
    device = tensor.device
    if device.type not in ("cpu", "cuda", "meta"):
        raise _refuse(f"the tensor is on {device}, and must be in host or CUDA memory")
    address = None if device.type == "meta" else tensor.data_ptr()
    if address and tensor.numel():
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
        needed, held = (last + 1) * tensor.itemsize, tensor.untyped_storage().nbytes()
        if needed > held:
            raise _refuse(f"the tensor needs {needed} bytes, but its storage was shrunk to {held}")
    gpu = device.index if device.type == "cuda" else -1
    return _number_of(tensor.dtype), tensor.shape, tensor.stride(), address, gpu


def plain_and_negated() -> list[tuple[Any, int, int]] | None:
    """For native/torch_peek.cc: two tensors, each with its TensorImpl and its dispatch keys."""
    import torch

    try:
        plain = torch.Tensor([0.0])
        samples = plain, torch._neg_view(plain)
        return [(x, x._cdata, torch._C._dispatch_keys(x).raw_repr()) for x in samples]
    except (AttributeError, RuntimeError):  # These names are private.
        return None


def tensor_from_capsule(capsule: Any, dtype: int) -> Any:
    import torch

    return torch.from_dlpack(capsule).view(getattr(torch, _LONG_NAMES[dtype]))


# The tensors of bytes that a GPU communicator has from PyTorch's allocator, by address.
blocks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def view_of_block(start: int, address: int, dtype: int, shape: Any, strides: Any) -> Any:
    """A tensor on the storage of the block at `start`, so that `record_stream` reaches it.

    Unlike a slice, it has its own version, so writing one leaf spoils no other's gradient.
    """
    if (block := blocks.get(start)) is None:
        return None
    view = block.new_empty(0, dtype=getattr(sys.modules["torch"], _LONG_NAMES[dtype]))
    return view.set_(block.untyped_storage(), (address - start) // view.itemsize, shape, strides)


def numpy_dtype(number: int) -> Any:
    import numpy

    name = _LONG_NAMES[number]
    if name.startswith(("bfloat", "float8")):
        return numpy.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return numpy.dtype(name)


def number_of_numpy_dtype(dtype: Any) -> int | None:
    return _NUMBERS.get(dtype.name)
