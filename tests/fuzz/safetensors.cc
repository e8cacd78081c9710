// The safetensors header. An input is a byte that says how to frame the rest:
// as the whole file, or as its JSON, so that mutations need not mend the
// length.

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "treecomm/tests/fuzz/target.h"
#include "treecomm/tools/safetensors/header.h"
#include "treecomm/tools/safetensors/test_file.h"

namespace treecomm::fuzz {
namespace {

// Every generated file has this many bytes of elements.
constexpr int64_t kDataBytes = 4096;

std::string Generate(model::Random& random) {
  std::vector<std::string> entries;
  int64_t end = 0;
  const auto add = [&](std::string_view dtype, int64_t bytes, Shape shape) {
    for (const int64_t size : shape) bytes *= size;
    entries.push_back(absl::StrCat(
        "\"", random.Pick({"w", "h.0.", "caf\\u00e9", ""}), entries.size(),
        R"(":{"dtype":")", dtype, R"(","shape":)", ShapeToString(shape),
        random.OneIn(8) ? R"(,"more":[{"a":-1.5e3},null,true])" : "",
        R"(,"data_offsets":[)", end, ",", end + bytes, "]}"));
    end += bytes;
  };
  for (int i = random.Below(4); i > 0; --i) {
    Dims shape(random.Below(4));
    for (int64_t& size : shape) size = random.Below(5);
    const auto [dtype, bytes] = random.Pick<std::pair<const char*, int>>(
        {{"BOOL", 1}, {"F8_E4M3", 1}, {"BF16", 2}, {"F32", 4}, {"C64", 8}});
    add(dtype, bytes, shape);
  }
  add("U8", 1, {kDataBytes - end});
  if (random.OneIn(2)) entries.emplace_back(R"("__metadata__":{"a":"pt"})");
  std::vector<std::string> shuffled;
  for (const int i : random.Permutation(entries.size())) {
    shuffled.push_back(entries[i]);
  }
  const std::string json = absl::StrCat("{", absl::StrJoin(shuffled, ","), "}");
  return random.OneIn(4) ? "f" + safetensors::FileBytes(json) : "j" + json;
}

absl::StatusOr<bool> Check(std::string_view input) {
  if (input.empty()) return false;
  const std::string framed = input[0] == 'f'
                                 ? std::string(input.substr(1))
                                 : safetensors::FileBytes(input.substr(1));
  // With no byte to spare, so that a read past the end is seen.
  const std::vector<char> start(framed.begin(), framed.end());
  const int64_t file_size = std::ssize(start) + kDataBytes;
  const absl::StatusOr<safetensors::Header> header =
      safetensors::ParseHeader({start.data(), start.size()}, file_size);
  if (!header.ok()) {
    TC_PROPERTY(absl::IsInvalidArgument(header.status()));
    TC_PROPERTY(header.status().message().size() < 2000);
    return false;
  }

  // The tensors have distinct names, and cover the end of the file.
  TC_PROPERTY(!header->tensors.empty());
  int64_t end = header->tensors.front().offset;
  TC_PROPERTY(end > 8 && end <= std::ssize(start));
  std::set<std::string_view> names;
  for (const safetensors::Entry& entry : header->tensors) {
    TC_PROPERTY(names.insert(entry.name).second);
    TC_PROPERTY(entry.offset == end);
    end += entry.spec.num_bytes();
  }
  TC_PROPERTY(end == file_size);
  return true;
}

}  // namespace

const Target kSafetensors = {Generate, Check};

}  // namespace treecomm::fuzz
