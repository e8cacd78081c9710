// A short notation for tensors and sizes. docs/explain.md describes it.
//
//   ParseSpecs("32*bf16[4096,1024]")
//   ParseBytes("64MiB")
//
// Errors are like those of notation.h. Any input is safe to pass, from any
// thread.

#ifndef TREECOMM_EXPLAIN_TENSOR_NOTATION_H_
#define TREECOMM_EXPLAIN_TENSOR_NOTATION_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "treecomm/core/tensor/tensor.h"

namespace treecomm::explain {

// `count` tensors of one dtype and shape.
struct Specs {
  Tensor spec;
  int64_t count = 1;
};

absl::StatusOr<Specs> ParseSpecs(std::string_view text);

// A whole number of bytes, KiB, MiB or GiB: "64MiB".
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

}  // namespace treecomm::explain

#endif  // TREECOMM_EXPLAIN_TENSOR_NOTATION_H_
