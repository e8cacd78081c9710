#include "treecomm/python/native/torch_peek.h"

#include <dlfcn.h>

#include <cstring>

namespace treecomm::python {
namespace {

// The dispatch keys are the last field of a TensorImpl, which has about 200
// bytes.
constexpr size_t kMostImplBytes = 208;

template <typename T>
T Read(const void* object, size_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(object) + offset, sizeof value);
  return value;
}

}  // namespace

TorchPeek::TorchPeek(const nb::module_& torch) {
  const nb::object native = torch.attr("_C");
  void* const library =
      dlopen(TextOf(native.attr("__file__")).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  storage_bytes_ =
      reinterpret_cast<Getter>(dlsym(library, "aoti_torch_get_storage_size"));
  storage_offset_ =
      reinterpret_cast<Getter>(dlsym(library, "aoti_torch_get_storage_offset"));
  if (storage_bytes_ == nullptr || storage_offset_ == nullptr) return;

  const nb::object samples = FromPackage("_arrays", "plain_and_negated")();
  if (samples.is_none()) return;
  struct Sample {
    explicit Sample(const nb::object& facts)
        : tensor(facts[0]),
          impl(PyLong_AsVoidPtr(nb::object(facts[1]).ptr())),
          keys(nb::cast<uint64_t>(facts[2])) {}
    nb::object tensor;
    const void* impl;
    uint64_t keys;
  };
  const Sample plain(samples[0]);
  const Sample negated(samples[1]);
  for (const size_t offset :
       {sizeof(PyObject), sizeof(PyObject) + sizeof(void*)}) {
    if (Read<const void*>(plain.tensor.ptr(), offset) == plain.impl)
      handle_offset_ = offset;
  }
  for (size_t offset = 8;
       handle_offset_ > 0 && keys_offset_ == 0 && offset < kMostImplBytes;
       offset += 8) {
    if (Read<uint64_t>(plain.impl, offset) == plain.keys &&
        Read<uint64_t>(negated.impl, offset) == negated.keys) {
      keys_offset_ = offset;
      negated_key_ = negated.keys & ~plain.keys;
    }
  }
}

bool TorchPeek::FitsStorage(PyObject* tensor, const DLTensor& view,
                            int64_t element_bytes) const {
  const void* const handle = reinterpret_cast<char*>(tensor) + handle_offset_;
  int64_t bytes = 0;
  int64_t last = 0;
  if (handle_offset_ == 0 || (view.ndim > 0 && view.strides == nullptr) ||
      storage_bytes_(handle, &bytes) != 0 ||
      storage_offset_(handle, &last) != 0) {
    return false;
  }
  for (int d = 0; d < view.ndim; ++d) {
    if (view.shape[d] == 0) return true;
    last += (view.shape[d] - 1) * view.strides[d];
  }
  return (last + 1) * element_bytes <= bytes;
}

bool TorchPeek::IsNotNegated(PyObject* tensor) const {
  return negated_key_ != 0 &&
         (Read<uint64_t>(Read<const void*>(tensor, handle_offset_),
                         keys_offset_) &
          negated_key_) == 0;
}

}  // namespace treecomm::python
