#include "treecomm/core/tensor/dtype.h"

namespace treecomm {

std::string_view DTypeName(DType dtype) {
  static constexpr std::string_view kNames[kNumDTypes] = {
      "bool", "i8",  "i16", "i32",       "i64",       "u8",
      "u16",  "u32", "u64", "f8e4m3fn",  "f8e5m2",    "f16",
      "bf16", "f32", "f64", "complex64", "complex128"};
  const int index = static_cast<int>(dtype);
  return index < kNumDTypes ? kNames[index] : "unknown";
}

}  // namespace treecomm
