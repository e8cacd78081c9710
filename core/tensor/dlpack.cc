#include "treecomm/core/tensor/dlpack.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tensor/tensor_access.h"

namespace treecomm {
namespace {

// By DType.
constexpr uint8_t kTypeCodes[kNumDTypes] = {kDLBool,
                                            kDLInt,
                                            kDLInt,
                                            kDLInt,
                                            kDLInt,
                                            kDLUInt,
                                            kDLUInt,
                                            kDLUInt,
                                            kDLUInt,
                                            kDLFloat8_e4m3fn,
                                            kDLFloat8_e5m2,
                                            kDLFloat,
                                            kDLBfloat,
                                            kDLFloat,
                                            kDLFloat,
                                            kDLComplex,
                                            kDLComplex,
                                            kDLFloat8_e4m3fnuz,
                                            kDLFloat8_e5m2fnuz,
                                            kDLFloat8_e8m0fnu,
                                            kDLFloat4_e2m1fn};

constexpr DLDataType ExportDType(DType dtype) {
  const uint8_t code = kTypeCodes[static_cast<int>(dtype)];
  if (dtype == DType::kF4E2M1FNX2) return {code, 4, 2};
  return {code, static_cast<uint8_t>(8 * DTypeSize(dtype)), 1};
}

absl::StatusOr<DType> ImportDType(DLDataType type) {
  for (int i = 0; i < kNumDTypes; ++i) {
    const auto [code, bits, lanes] = ExportDType(static_cast<DType>(i));
    if (type.code == code && type.bits == bits && type.lanes == lanes) {
      return static_cast<DType>(i);
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the DLPack dtype with code ", int{type.code}, ", ", int{type.bits},
      " bits and ", type.lanes, " lane(s) is not supported"));
}

absl::StatusOr<Location> ImportLocation(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) {
    return Location::Host();
  }
  if (device.device_type != kDLCUDA && device.device_type != kDLCUDAManaged) {
    return absl::InvalidArgumentError(absl::StrCat(
        "DLPack device type ", static_cast<int>(device.device_type),
        " is not supported; a tensor must be in host or CUDA memory"));
  }
  if (device.device_id < 0 ||
      device.device_id > std::numeric_limits<int16_t>::max()) {
    return absl::InvalidArgumentError(
        absl::StrCat("no GPU has the number ", device.device_id));
  }
  return Location::Cuda(device.device_id);
}

absl::StatusOr<Tensor> Import(const DLTensor& from, bool read_only,
                              std::shared_ptr<const void> owner) {
  TC_ASSIGN_OR_RETURN(DType dtype, ImportDType(from.dtype));
  TC_ASSIGN_OR_RETURN(Location location, ImportLocation(from.device));
  if (from.ndim < 0 || from.ndim > kMaxDims) {
    return absl::Status(
        from.ndim < 0 ? absl::StatusCode::kInvalidArgument
                      : absl::StatusCode::kResourceExhausted,
        absl::StrCat("a tensor has 0 to ", kMaxDims, " dims, not ", from.ndim));
  }
  if (from.ndim > 0 && from.shape == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("a ", from.ndim, "-d DLPack tensor has a null shape"));
  }
  const Shape shape(from.shape, from.ndim);
  WrapOptions options = {.location = location, .owner = std::move(owner)};
  if (from.strides != nullptr) options.strides = {from.strides, shape.size()};
  void* data = from.data == nullptr
                   ? nullptr
                   : static_cast<std::byte*>(from.data) + from.byte_offset;
  return read_only ? Tensor::Wrap(static_cast<const void*>(data), dtype, shape,
                                  std::move(options))
                   : Tensor::Wrap(data, dtype, shape, std::move(options));
}

template <typename Managed>
absl::StatusOr<std::shared_ptr<const void>> TakeOver(Managed* managed) {
  if (managed == nullptr) {
    return absl::InvalidArgumentError("the DLPack tensor is a null pointer");
  }
  return std::shared_ptr<const void>(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
}

// The shape and then the strides follow it, in one allocation. A small one is
// cheap for malloc, and bindings make one for every leaf.
template <typename Managed>
struct Exported {
  Managed managed;
  std::shared_ptr<const void> owner;
};

template <typename Managed>
absl::StatusOr<Managed*> Export(const Tensor& tensor) {
  const Location location = tensor.location();
  if (location == Location::Nowhere()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot export ", tensor.ToString(), ": it has no elements"));
  }
  const size_t ndim = tensor.shape().size();
  void* const memory =
      ::operator new(sizeof(Exported<Managed>) + 2 * ndim * sizeof(int64_t));
  auto* exported = new (memory) Exported<Managed>{.owner = tensor.owner()};
  auto* const dims = reinterpret_cast<int64_t*>(exported + 1);
  if (ndim > 0) {
    std::ranges::copy(tensor.shape(), dims);
    std::ranges::copy(tensor.strides(), dims + ndim);
  }
  Managed& managed = exported->managed;
  managed.manager_ctx = exported;
  managed.deleter = [](Managed* self) {
    auto* const held = static_cast<Exported<Managed>*>(self->manager_ctx);
    std::destroy_at(held);
    ::operator delete(held);
  };
  // The offset stays zero, because some consumers ignore it.
  managed.dl_tensor = {
      .data = tensor.num_bytes() == 0 ? nullptr
                                      : internal::TensorAccess::data(tensor),
      .device = {location.is_host() ? kDLCPU : kDLCUDA, location.index},
      .ndim = tensor.ndim(),
      .dtype = ExportDType(tensor.dtype()),
      .shape = dims,
      .strides = dims + ndim,
      .byte_offset = 0};
  return &managed;
}

}  // namespace

absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed) {
  TC_ASSIGN_OR_RETURN(std::shared_ptr<const void> owner, TakeOver(managed));
  // Under another major version, only the deleter is where we expect it.
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    return absl::InvalidArgumentError(absl::StrCat(
        "DLPack version ", managed->version.major, ".", managed->version.minor,
        " is not supported; the major version must be ", DLPACK_MAJOR_VERSION));
  }
  constexpr uint64_t kNotWritable =
      DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
  return Import(managed->dl_tensor, (managed->flags & kNotWritable) != 0,
                std::move(owner));
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed) {
  TC_ASSIGN_OR_RETURN(std::shared_ptr<const void> owner, TakeOver(managed));
  return Import(managed->dl_tensor, /*read_only=*/false, std::move(owner));
}

absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(const Tensor& tensor) {
  TC_ASSIGN_OR_RETURN(DLManagedTensorVersioned * managed,
                      Export<DLManagedTensorVersioned>(tensor));
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = tensor.is_read_only() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  return managed;
}

absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(const Tensor& tensor) {
  if (tensor.is_read_only()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot export the read-only ", tensor.ToString(),
                     " as a legacy DLPack tensor, which is always writable"));
  }
  return Export<DLManagedTensor>(tensor);
}

}  // namespace treecomm
