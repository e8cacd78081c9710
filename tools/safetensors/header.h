// Parses and checks the header of a .safetensors file.
//
//   absl::StatusOr<safetensors::Header> header =
//       safetensors::ParseHeader(first_bytes, file_size);
//
// Such a file is a little-endian 64-bit length, a JSON object of that length,
// and the tensors' elements without gaps. Any input is safe to pass.

#ifndef TREECOMM_TOOLS_SAFETENSORS_HEADER_H_
#define TREECOMM_TOOLS_SAFETENSORS_HEADER_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/core/tensor/tensor.h"

namespace treecomm::safetensors {

// The format's own limit on the JSON.
inline constexpr int64_t kMaxHeaderBytes = 100'000'000;

struct Entry {
  std::string name;
  Tensor spec;         // A dtype and a shape, with no elements.
  int64_t offset = 0;  // Of the elements, from the start of the file.
};

struct Header {
  std::vector<Entry> tensors;  // In the order of their elements.
  std::map<std::string, std::string> metadata;
};

// `start` is the file from its first byte to the end of the JSON, or further.
// Nothing after the JSON is read. An error names the cause, and says what the
// file is if it is something that is often mistaken for a safetensors file.
absl::StatusOr<Header> ParseHeader(std::string_view start, int64_t file_size);

}  // namespace treecomm::safetensors

#endif  // TREECOMM_TOOLS_SAFETENSORS_HEADER_H_
