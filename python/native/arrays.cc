#include "treecomm/python/native/arrays.h"

#include <array>
#include <cstddef>
#include <optional>
#include <utility>

#include "dlpack/dlpack.h"
#include "numpy/ndarrayobject.h"
#include "treecomm/core/tensor/dlpack.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/torch_peek.h"

namespace treecomm::python {
namespace {

// These two are made once and never freed. Making one may release the GIL, so
// threads may each make one.
struct Torch {
  nb::object tensor_type;
  nb::object parameter_type;
  nb::object is_neg;
  nb::object is_conj;
  nb::object detach;
  nb::object requires_grad;
  nb::object is_grad_enabled;
  const DLPackExchangeAPI* exchange = nullptr;  // Older versions lack it.
  // One more than the number of the DType, or zero. DTypeKey indexes it.
  std::array<uint8_t, 1024> dtypes = {};
  TorchPeek peek = {};
};

// Once it is made, NumPy's C functions may be called.
struct Numpy {
  std::array<nb::object, kNumDTypes> dtypes;  // Each filled on first use.
};

const Torch* torch = nullptr;
Numpy* numpy = nullptr;

PyArrayObject* AsNumpy(PyObject* array) {
  return reinterpret_cast<PyArrayObject*>(array);
}

nb::object Helper(const char* name) { return FromPackage("_arrays", name); }

nb::object Call(const nb::object& function, PyObject* argument) {
  return Own(PyObject_Vectorcall(function.ptr(), &argument, 1, nullptr));
}

bool IsTrue(const nb::object& value) { return value.ptr() == Py_True; }

size_t DTypeKey(DLDataType type) {
  return (type.code * 32 + type.bits * type.lanes / 8) % 1024;
}

const Torch& LoadTorch() {
  if (torch != nullptr) [[likely]]
    return *torch;
  const nb::module_ module = nb::module_::import_("torch");
  const nb::object type = module.attr("Tensor");
  Torch made = {type,
                module.attr("nn").attr("Parameter"),
                type.attr("is_neg"),
                type.attr("is_conj"),
                type.attr("detach"),
                type.attr("requires_grad"),
                module.attr("is_grad_enabled")};
  const nb::object capsule =
      nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
    const auto* api = static_cast<const DLPackExchangeAPI*>(
        PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (api->header.version.major == DLPACK_MAJOR_VERSION &&
        api->dltensor_from_py_object_no_sync != nullptr) {
      made.exchange = api;
    }
  }
  for (int i = 0; i < kNumDTypes; ++i) {
    DLManagedTensor* const sample =
        Check(ToLegacyDLPack(Check(Tensor::Zeros(static_cast<DType>(i), {}))));
    made.dtypes[DTypeKey(sample->dl_tensor.dtype)] = i + 1;
    sample->deleter(sample);
  }
  if (made.exchange != nullptr) made.peek = TorchPeek(module);
  return *(torch = new Torch(std::move(made)));
}

Numpy& LoadNumpy() {
  if (numpy != nullptr) [[likely]]
    return *numpy;
  if (_import_array() != 0) nb::raise_python_error();
  return *(numpy = new Numpy);
}

nb::handle NumpyDType(DType dtype) {
  nb::object& known = LoadNumpy().dtypes[static_cast<int>(dtype)];
  if (!known) known = Helper("numpy_dtype")(static_cast<int>(dtype));
  return known;
}

// Through the tensor's attributes. It raises for what treecomm cannot view.
Tensor ViewTorchSlowly(PyObject* array, std::shared_ptr<const void> owner) {
  const nb::object facts = Call(Helper("describe_tensor"), array);
  const auto dtype = static_cast<DType>(nb::cast<int>(facts[0]));
  const Dims shape = ToIntegers(facts[1]);
  if (facts[3].is_none()) return Check(Tensor::Spec(dtype, shape));
  const Dims strides = ToIntegers(facts[2]);
  const int gpu = nb::cast<int>(facts[4]);
  return Check(
      Tensor::Wrap(PyLong_AsVoidPtr(nb::object(facts[3]).ptr()), dtype, shape,
                   {strides, gpu < 0 ? Location::Host() : Location::Cuda(gpu),
                    std::move(owner)}));
}

// False if PyTorch cannot say at once.
bool DescribeQuickly(PyObject* array, DLTensor& view) {
  if (torch->exchange == nullptr) return false;
  if (torch->exchange->dltensor_from_py_object_no_sync(array, &view) == 0) {
    return true;
  }
  PyErr_Clear();
  return false;
}

void* DataOf(const DLTensor& view) {
  return static_cast<char*>(view.data) + view.byte_offset;
}

absl::StatusOr<Tensor> WrapOrRaise(const DLTensor& view, DType dtype,
                                   std::shared_ptr<const void>&& owner) {
  const size_t ndim = view.ndim;
  absl::StatusOr<Tensor> tensor =
      Tensor::Wrap(DataOf(view), dtype, {view.shape, ndim},
                   {{view.strides, view.strides != nullptr ? ndim : 0},
                    view.device.device_type == kDLCPU
                        ? Location::Host()
                        : Location::Cuda(view.device.device_id),
                    std::move(owner)});
  Check(tensor.status());
  return tensor;
}

absl::StatusOr<Tensor> ViewTorch(PyObject* array,
                                 std::shared_ptr<const void>&& owner) {
  DLTensor view = {};
  if (!DescribeQuickly(array, view)) [[unlikely]]
    return ViewTorchSlowly(array, std::move(owner));
  const int dtype = torch->dtypes[DTypeKey(view.dtype)] - 1;
  if (dtype < 0 || view.data == nullptr ||
      (view.device.device_type != kDLCPU &&
       view.device.device_type != kDLCUDA) ||
      !torch->peek.FitsStorage(
          array, view, DTypeSize(static_cast<DType>(dtype)))) [[unlikely]] {
    return ViewTorchSlowly(array, std::move(owner));
  }
  return WrapOrRaise(view, static_cast<DType>(dtype), std::move(owner));
}

// Whether both are the same contiguous elements. False if it is not plain to
// see.
bool IsSameRun(PyObject* torch_tensor, const Tensor& tensor) {
  DLTensor view = {};
  if (!tensor.is_contiguous() || !DescribeQuickly(torch_tensor, view) ||
      view.data == nullptr || DataOf(view) != tensor.data() ||
      view.ndim != tensor.ndim()) {
    return false;
  }
  int64_t stride = 1;
  for (int d = view.ndim; d-- > 0; stride *= view.shape[d]) {
    if (view.shape[d] != tensor.shape()[d] ||
        (view.strides != nullptr && view.strides[d] != stride)) {
      return false;
    }
  }
  return true;
}

std::optional<DType> DTypeOfNumpy(PyObject* descr) {
  for (int i = 0; i < kNumDTypes; ++i) {
    if (numpy->dtypes[i].ptr() == descr) return static_cast<DType>(i);
  }
  const nb::object number = Call(Helper("number_of_numpy_dtype"), descr);
  if (number.is_none()) return std::nullopt;
  const auto dtype = static_cast<DType>(nb::cast<int>(number));
  NumpyDType(dtype);
  return dtype;
}

absl::StatusOr<Tensor> ViewNumpy(PyObject* object,
                                 std::shared_ptr<const void> owner) {
  PyArrayObject* const array = AsNumpy(object);
  const std::optional<DType> dtype =
      DTypeOfNumpy(reinterpret_cast<PyObject*>(PyArray_DESCR(array)));
  if (!dtype) return absl::InvalidArgumentError("treecomm lacks this dtype");
  const int ndim = PyArray_NDIM(array);
  const Dims shape(PyArray_DIMS(array), PyArray_DIMS(array) + ndim);
  Dims strides(PyArray_STRIDES(array), PyArray_STRIDES(array) + ndim);
  for (int64_t& stride : strides) stride /= DTypeSize(*dtype);
  WrapOptions options = {.strides = strides, .owner = std::move(owner)};
  void* const data = PyArray_DATA(array);
  return Check(PyArray_ISWRITEABLE(array)
                   ? Tensor::Wrap(data, *dtype, shape, std::move(options))
                   : Tensor::Wrap(static_cast<const void*>(data), *dtype, shape,
                                  std::move(options)));
}

// None unless the tensor lies in a block that PyTorch allocated.
nb::object MakeViewOfBlock(const Tensor& tensor) {
  return Helper("view_of_block")(
      reinterpret_cast<uintptr_t>(tensor.owner().get()),
      reinterpret_cast<uintptr_t>(tensor.data()),
      static_cast<int>(tensor.dtype()), MakeTuple(tensor.shape()),
      MakeTuple(tensor.strides()));
}

nb::object MakeTorch(const Tensor& tensor) {
  if (!tensor.location().is_host() && tensor.num_bytes() > 0) {
    if (nb::object view = MakeViewOfBlock(tensor); !view.is_none()) return view;
  }
  if (const DLPackExchangeAPI* api = LoadTorch().exchange) [[likely]] {
    void* made = nullptr;
    if (api->managed_tensor_to_py_object_no_sync(Check(ToDLPack(tensor)),
                                                 &made) != 0) {
      nb::raise_python_error();
    }
    return nb::steal(static_cast<PyObject*>(made));
  }
  // Older versions import few dtypes, so the elements go as integers.
  DLManagedTensor* const managed = Check(ToLegacyDLPack(tensor));
  if (!IsComplex(tensor.dtype())) {
    managed->dl_tensor.dtype = {
        kDLInt, static_cast<uint8_t>(8 * DTypeSize(tensor.dtype())), 1};
  }
  const nb::object capsule =
      Own(PyCapsule_New(managed, "dltensor", [](PyObject* self) {
        if (PyCapsule_IsValid(self, "dltensor") == 0) return;
        auto* unused = static_cast<DLManagedTensor*>(
            PyCapsule_GetPointer(self, "dltensor"));
        unused->deleter(unused);
      }));
  return Helper("tensor_from_capsule")(capsule,
                                       static_cast<int>(tensor.dtype()));
}

// Whether both have the same elements in the same places.
bool IsWhole(const Tensor& part, const Tensor& all) {
  if (part.shape() != all.shape()) return false;
  return all.num_bytes() == 0 ||
         (part.data() == all.data() &&
          (part.strides() == all.strides() ||
           (part.is_contiguous() && all.is_contiguous())));
}

// In bytes.
ptrdiff_t OffsetIn(const Tensor& all, const Tensor& part) {
  return static_cast<const std::byte*>(part.data()) -
         static_cast<const std::byte*>(all.data());
}

// `data` is the tensor's, and `base` keeps it alive.
nb::object MakeNumpy(const Tensor& tensor, void* data, nb::object base) {
  using Sizes = absl::InlinedVector<npy_intp, 6>;
  const Sizes shape(tensor.shape().begin(), tensor.shape().end());
  Sizes strides;
  if (!tensor.is_contiguous()) {
    for (int64_t stride : tensor.strides()) {
      strides.push_back(stride * DTypeSize(tensor.dtype()));
    }
  }
  const nb::handle dtype = NumpyDType(tensor.dtype());
  const bool empty = tensor.num_bytes() == 0;
  nb::object array = Own(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtype.inc_ref().ptr()),
      tensor.ndim(), shape.data(), strides.empty() ? nullptr : strides.data(),
      empty ? nullptr : data,
      empty || tensor.is_read_only() ? 0 : NPY_ARRAY_WRITEABLE, nullptr));
  if (!empty &&
      PyArray_SetBaseObject(AsNumpy(array.ptr()), base.release().ptr()) != 0) {
    nb::raise_python_error();
  }
  return array;
}

}  // namespace

Library LibraryOf(PyObject* object) {
  PyTypeObject* const type = Py_TYPE(object);
  const nb::handle handle(type);
  if (torch != nullptr &&
      (handle.is(torch->tensor_type) || handle.is(torch->parameter_type))) {
    return Library::kTorch;
  }
  return numpy != nullptr && type == &PyArray_Type ? Library::kNumpy
                                                   : Library::kNone;
}

bool IsTorchSubclass(PyObject* object) {
  return torch != nullptr &&
         PyType_IsSubtype(Py_TYPE(object), reinterpret_cast<PyTypeObject*>(
                                               torch->tensor_type.ptr())) != 0;
}

void LoadImportedLibraries() {
  const auto imported = [](const char* name) {
    PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), name);
    return module != nullptr && module != Py_None;
  };
  if (torch == nullptr && imported("torch")) LoadTorch();
  if (numpy == nullptr && imported("numpy")) LoadNumpy();
}

bool IsViewable(Library library, PyObject* array, DType dtype) {
  if (library == Library::kTorch) {
    return (torch->peek.IsNotNegated(array) ||
            !IsTrue(Call(torch->is_neg, array))) &&
           !(IsComplex(dtype) && IsTrue(Call(torch->is_conj, array)));
  }
  PyArrayObject* const fields = AsNumpy(array);
  for (int d = 0; d < PyArray_NDIM(fields); ++d) {
    if (PyArray_STRIDE(fields, d) % DTypeSize(dtype) != 0) return false;
  }
  return PyArray_ISNOTSWAPPED(fields);
}

absl::StatusOr<Tensor> View(Library library, PyObject* array,
                            std::shared_ptr<const void> owner) {
  if (library == Library::kTorch) return ViewTorch(array, std::move(owner));
  return ViewNumpy(array, std::move(owner));
}

bool IsGradEnabled() {
  if (torch == nullptr) LoadImportedLibraries();
  return torch != nullptr && IsTrue(torch->is_grad_enabled());
}

bool RequiresGrad(PyObject* torch_tensor) {
  PyObject* const getter = torch->requires_grad.ptr();
  return IsTrue(
      Own(Py_TYPE(getter)->tp_descr_get(getter, torch_tensor, nullptr)));
}

HeldStorage::HeldStorage(nb::handle torch_tensor)
    : tensor_(nb::borrow(torch_tensor)),
      storage_(torch_tensor.attr("untyped_storage")()),
      view_(*ViewTorch(torch_tensor.ptr(), nullptr)) {}

bool HeldStorage::Moved() const {
  try {
    const Tensor now = *ViewTorch(tensor_.ptr(), nullptr);
    const bool is_same_run = now.is_contiguous() && view_.is_contiguous() &&
                             now.data() == view_.data() &&
                             now.num_bytes() == view_.num_bytes();
    return now.dtype() != view_.dtype() ||
           !(is_same_run || IsWhole(now, view_));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return true;
  }
}

nb::object MakeArray(Library library, const Tensor& tensor) {
  if (library == Library::kNone) {
    library = torch != nullptr || IsTrue(Helper("has_torch")())
                  ? Library::kTorch
                  : Library::kNumpy;
  }
  if (library == Library::kTorch || !tensor.location().is_host()) {
    return MakeTorch(tensor);
  }
  using Owner = std::shared_ptr<const void>;
  return MakeNumpy(
      tensor, tensor.mutable_data(),
      nb::capsule(new Owner(tensor.owner()), [](void* owner) noexcept {
        delete static_cast<Owner*>(owner);
      }));
}

nb::object MakeView(PyObject* whole, const Tensor& tensor) {
  const Library library = LibraryOf(whole);
  const auto detached = [&] {
    return RequiresGrad(whole) ? Call(torch->detach, whole) : nb::borrow(whole);
  };
  if (library == Library::kTorch && IsSameRun(whole, tensor)) return detached();
  const Tensor all = *View(library, whole, nullptr);
  const bool same = IsWhole(tensor, all);
  if (library == Library::kNumpy) {
    if (same) return nb::borrow(whole);
    char* const start = PyArray_BYTES(AsNumpy(whole));
    return MakeNumpy(
        tensor,
        tensor.num_bytes() == 0 ? nullptr : start + OffsetIn(all, tensor),
        nb::borrow(whole));
  }
  nb::object base = detached();
  if (same) return base;
  if (tensor.num_bytes() == 0) {
    return base.attr("new_empty")(MakeTuple(tensor.shape()));
  }
  return base.attr("as_strided")(
      MakeTuple(tensor.shape()), MakeTuple(tensor.strides()),
      nb::cast<int64_t>(base.attr("storage_offset")()) +
          OffsetIn(all, tensor) / DTypeSize(tensor.dtype()));
}

}  // namespace treecomm::python
