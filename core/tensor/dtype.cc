#include "treecomm/core/tensor/dtype.h"

namespace treecomm {

std::string_view DTypeName(DType dtype) {
  static constexpr std::string_view kNames[kNumDTypes] = {
      "bool",      "i8",         "i16",        "i32",        "i64",
      "u8",        "u16",        "u32",        "u64",        "f8e4m3fn",
      "f8e5m2",    "f16",        "bf16",       "f32",        "f64",
      "complex64", "complex128", "f8e4m3fnuz", "f8e5m2fnuz", "f8e8m0fnu",
      "f4e2m1fnx2"};
  const int index = static_cast<int>(dtype);
  return index < kNumDTypes ? kNames[index] : "unknown";
}

}  // namespace treecomm
