// Small .safetensors files for tests.

#ifndef TREECOMM_TOOLS_SAFETENSORS_TEST_FILE_H_
#define TREECOMM_TOOLS_SAFETENSORS_TEST_FILE_H_

#include <fstream>
#include <string>
#include <string_view>

#include "gtest/gtest.h"

namespace treecomm::safetensors {

inline std::string FileBytes(std::string_view json,
                             std::string_view data = "") {
  std::string bytes;
  for (int i = 0; i < 8; ++i) bytes += static_cast<char>(json.size() >> 8 * i);
  return bytes.append(json).append(data);
}

// Four tensors of 11 bytes in all, listed out of order, one of them misaligned.
inline std::string SampleBytes() {
  return FileBytes(R"({
  "h.0.weight": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [1, 9]},
  "__metadata__": {"format": "pt", "shape": "text"},
  "step": {"data_offsets": [0, 1], "shape": [], "dtype": "U8"},
  "": {"dtype": "F32", "shape": [0, 3], "data_offsets": [1, 1]},
  "caf\u00e9": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [9, 11],
                "unknown": [{"shape": -1.5}, null]}
}  )",
                   "sWWXXYYZZab");
}

// Returns the path.
inline std::string WriteTestFile(std::string_view name,
                                 std::string_view bytes) {
  std::string path = testing::TempDir().append(name);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

}  // namespace treecomm::safetensors

#endif  // TREECOMM_TOOLS_SAFETENSORS_TEST_FILE_H_
