// Element types.
//
//   DTypeSize(DType::kBF16)  // 2
//   DTypeName(DType::kBF16)  // "bf16"
//   DTypeOf<float>()         // DType::kF32

#ifndef TREECOMM_CORE_TENSOR_DTYPE_H_
#define TREECOMM_CORE_TENSOR_DTYPE_H_

#include <complex>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace treecomm {

// The numbers are part of the wire format.
enum class DType : uint8_t {
  kBool,  // One byte; any value but 0 is true.
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF8E4M3FN,
  kF8E5M2,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
  kC128,
  // These only move: reductions refuse them.
  kF8E4M3FNUZ,
  kF8E5M2FNUZ,
  kF8E8M0FNU,
  kF4E2M1FNX2,  // An element is one byte, which holds two numbers.
};

inline constexpr int kNumDTypes = 21;

namespace internal {
inline constexpr uint8_t kDTypeSizes[kNumDTypes] = {
    1, 1, 2, 4, 8, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8, 8, 16, 1, 1, 1, 1};
}  // namespace internal

// Bytes per element.
constexpr int64_t DTypeSize(DType dtype) {
  return internal::kDTypeSizes[static_cast<int>(dtype)];
}

std::string_view DTypeName(DType dtype);

constexpr bool IsInteger(DType dtype) {
  return dtype >= DType::kI8 && dtype <= DType::kU64;
}
constexpr bool IsFloat(DType dtype) {
  return dtype >= DType::kF8E4M3FN && dtype <= DType::kF64;
}
constexpr bool IsComplex(DType dtype) {
  return dtype == DType::kC64 || dtype == DType::kC128;
}
// False for the dtypes that only move. So are IsInteger, IsFloat and IsComplex.
constexpr bool HasArithmetic(DType dtype) { return dtype <= DType::kC128; }

// The dtype of a C++ type. f16, bf16 and fp8 have no such type.
template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_integral_v<T>) {
    static_assert(sizeof(T) <= 8);
    constexpr DType kByte = std::is_signed_v<T> ? DType::kI8 : DType::kU8;
    constexpr int kLog2 = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return static_cast<DType>(static_cast<int>(kByte) + kLog2);
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kF32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kF64;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return DType::kC64;
  } else {
    static_assert(std::is_same_v<T, std::complex<double>>, "T has no dtype");
    return DType::kC128;
  }
}

}  // namespace treecomm

#endif  // TREECOMM_CORE_TENSOR_DTYPE_H_
