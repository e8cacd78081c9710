#include "treecomm/tools/safetensors/header.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tree/path.h"

namespace treecomm::safetensors {
namespace {

using internal::Quote;

constexpr int64_t kLengthBytes = 8;
constexpr int kMaxNesting = 16;
constexpr std::string_view kMetadataKey = "__metadata__";

template <typename... Parts>
absl::Status Malformed(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

std::optional<DType> DTypeNamed(std::string_view name) {
  // By DType. The format has no complex128.
  static constexpr std::string_view kNames[] = {
      "BOOL", "I8",  "I16",     "I32",         "I64",         "U8",      "U16",
      "U32",  "U64", "F8_E4M3", "F8_E5M2",     "F16",         "BF16",    "F32",
      "F64",  "C64", "",        "F8_E4M3FNUZ", "F8_E5M2FNUZ", "F8_E8M0", "F4"};
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames) || name.empty()) return std::nullopt;
  return static_cast<DType>(found - kNames);
}

// What a file that does not start like a safetensors file is, or nothing.
std::string_view Recognize(std::string_view start) {
  start = start.substr(0, 4096);
  if (absl::StartsWith(start, "PK\3\4")) {
    return "a zip archive, such as torch.save writes; convert it first";
  }
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 &&
      start[1] <= 5) {
    return "a pickle, such as an old torch.save writes; convert it first";
  }
  if (absl::StartsWith(start, "GGUF")) return "a GGUF model";
  if (absl::StartsWith(start, "\x1f\x8b")) return "compressed with gzip";
  absl::ConsumePrefix(&start, "\xef\xbb\xbf");
  start = absl::StripLeadingAsciiWhitespace(start);
  if (absl::StartsWith(start, "version https://git-lfs")) {
    return "a Git LFS pointer; `git lfs pull` fetches the real file";
  }
  if (absl::StartsWithIgnoreCase(start, "<!doctype html") ||
      absl::StartsWithIgnoreCase(start, "<html")) {
    return "a web page; the download may have failed";
  }
  if (absl::StartsWith(start, "{") && absl::StrContains(start, '"')) {
    return absl::StrContains(start, "\"weight_map\"")
               ? "the index of a sharded checkpoint; pass one of the shards "
                 "that it lists"
               : "plain JSON";
  }
  return {};
}

absl::StatusOr<std::string_view> FindJson(std::string_view start,
                                          int64_t file_size) {
  if (file_size <= 0) return Malformed("the file is empty");
  start = start.substr(0, file_size);
  if (start.size() <= kLengthBytes) {
    return Malformed("the file is truncated: ", start.size(),
                     " byte(s) are too few for a header");
  }
  uint64_t length = 0;
  for (int i = kLengthBytes; i-- > 0;) {
    length = length << 8 | static_cast<uint8_t>(start[i]);
  }
  const char first = start[kLengthBytes];
  const bool starts_well = first == '{' || absl::ascii_isspace(first);
  if (length > kMaxHeaderBytes || !starts_well) {
    const std::string_view kind = Recognize(start);
    if (!kind.empty()) {
      return Malformed("not a safetensors file: it is ", kind);
    }
    if (first != '{') {
      return Malformed(
          "not a safetensors file: no JSON object follows its first 8 bytes");
    }
    return Malformed("the header claims ", length, " bytes, past the limit of ",
                     kMaxHeaderBytes);
  }
  if (length > start.size() - kLengthBytes) {
    return Malformed("the file is truncated: its header needs ",
                     kLengthBytes + length, " bytes, and there are ",
                     start.size());
  }
  return start.substr(kLengthBytes, length);
}

// Takes the JSON event by event. A document would hide repeated keys, and could
// be many times the size of its text. `depth_` is 1 among the tensors, 2 among
// the fields of one, and 3 in a shape.
class Reader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  // Offsets count from the end of the JSON.
  absl::StatusOr<Header> Read(std::string_view json) && {
    // The parser would take this for the end.
    if (const size_t at = json.find('\0'); at != std::string_view::npos) {
      return Malformed("the header is not valid JSON: it has a zero at byte ",
                       kLengthBytes + at);
    }
    if (!nlohmann::json::sax_parse(json, this)) return status_;
    return std::move(header_);
  }

  bool null() override {
    return (depth_ == 1 && in_metadata()) || OtherValue();
  }
  bool boolean(bool) override { return OtherValue(); }
  bool number_integer(int64_t) override { return OtherValue(); }
  bool number_float(double, const std::string&) override {
    return OtherValue();
  }
  bool binary(binary_t&) override { return OtherValue(); }

  bool number_unsigned(uint64_t number) override {
    std::optional<Dims>* list = depth_ == 3 ? List() : nullptr;
    if (list == nullptr || number > std::numeric_limits<int64_t>::max()) {
      return OtherValue();
    }
    if ((*list)->size() == kMaxDims) {
      return FailHere("has more than ", kMaxDims, " numbers in its ", field_);
    }
    (*list)->push_back(static_cast<int64_t>(number));
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ == 2 && in_metadata()) {
      header_.metadata[field_] = std::move(text);
      return true;
    }
    if (depth_ != 2 || field_ != "dtype") return OtherValue();
    dtype_ = DTypeNamed(text);
    return dtype_ || FailHere("has the unsupported dtype ", Quote(text));
  }

  bool start_object(size_t) override {
    return (depth_ < 2 || OtherValue()) && Descend();
  }

  bool start_array(size_t) override {
    std::optional<Dims>* list = depth_ == 2 ? List() : nullptr;
    if (list != nullptr) list->emplace();
    return (list != nullptr || OtherValue()) && Descend();
  }

  bool key(std::string& text) override {
    if (depth_ == 1) {
      name_ = std::move(text);
      fields_.clear();
      dtype_ = std::nullopt;
      shape_.reset();
      offsets_.reset();
      return names_.insert(name_).second || FailHere("is listed twice");
    }
    if (depth_ > 2) return true;
    field_ = std::move(text);
    if (fields_.size() == kMaxLeaves) return FailHere("has too many keys");
    return fields_.insert(field_).second ||
           FailHere("has the key ", Quote(field_), " twice");
  }

  bool end_object() override {
    return --depth_ != 1 || in_metadata() || AddTensor();
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool parse_error(size_t position, const std::string&,
                   const nlohmann::json::exception& error) override {
    // Leaves out the parser's own position, and its copy of the bad token.
    std::string_view why = error.what();
    const size_t dash = why.find(" - ");
    why = dash == std::string_view::npos ? "a number is out of range"
                                         : why.substr(dash + 3);
    return Fail("the header is not valid JSON at byte ",
                kLengthBytes + position - 1, ": ",
                why.substr(0, why.find("; last read")));
  }

 private:
  bool in_metadata() const { return name_ == kMetadataKey; }

  // The field that is being read, if it is a list of numbers.
  std::optional<Dims>* List() {
    if (in_metadata()) return nullptr;
    if (field_ == "shape") return &shape_;
    return field_ == "data_offsets" ? &offsets_ : nullptr;
  }

  bool Descend() {
    return ++depth_ <= kMaxNesting ||
           FailHere("is nested more than ", kMaxNesting, " deep");
  }

  // A value that is of no use where it stands. Unknown fields may hold any.
  bool OtherValue() {
    if (depth_ == 0) return Fail("the header is not a JSON object");
    if (depth_ == 1) return FailHere("is not a JSON object");
    if (in_metadata()) return FailHere("must have text at ", Quote(field_));
    if (field_ == "dtype") return FailHere("must have text as its dtype");
    return List() == nullptr ||
           FailHere(
               "must have a list of whole numbers from 0 to 2^63-1 as its ",
               field_);
  }

  bool AddTensor() {
    if (!dtype_) return FailHere("has no dtype");
    if (!shape_) return FailHere("has no shape");
    if (!offsets_) return FailHere("has no data_offsets");
    const Dims& offsets = *offsets_;
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      return FailHere("has data_offsets ", ShapeToString(offsets),
                      ", which are not a start and an end");
    }
    // The format counts numbers, of which two make an element.
    if (*dtype_ == DType::kF4E2M1FNX2) {
      if (shape_->empty() || shape_->back() % 2 != 0)
        return FailHere("is F4, and so needs an even last dim");
      shape_->back() /= 2;
    }
    absl::StatusOr<Tensor> spec = Tensor::Spec(*dtype_, *shape_);
    if (!spec.ok()) return FailHere("is too large: ", spec.status().message());
    if (spec->num_bytes() != offsets[1] - offsets[0]) {
      return FailHere("is ", spec->ToString(), ", which takes ",
                      spec->num_bytes(), " bytes, but its data_offsets span ",
                      offsets[1] - offsets[0]);
    }
    if (header_.tensors.size() == kMaxLeaves) {
      return Fail("the header lists more than ", kMaxLeaves, " tensors");
    }
    header_.tensors.push_back({name_, *std::move(spec), offsets[0]});
    return true;
  }

  template <typename... Parts>
  bool Fail(const Parts&... parts) {
    status_ = Malformed(parts...);
    return false;
  }

  template <typename... Parts>
  bool FailHere(const Parts&... parts) {
    return Fail(in_metadata() ? name_ : "tensor " + Quote(name_), " ",
                parts...);
  }

  Header header_;
  absl::Status status_;
  int depth_ = 0;
  std::set<std::string> names_;
  // The entry that is being read.
  std::string name_;
  std::set<std::string> fields_;
  std::string field_;
  std::optional<DType> dtype_;
  std::optional<Dims> shape_;
  std::optional<Dims> offsets_;
};

int64_t EndOf(const Entry& entry) {
  return entry.offset + entry.spec.num_bytes();
}

// The tensors must cover the rest of the file exactly. Sorts them, and makes
// their offsets count from the start of the file.
absl::Status PlaceTensors(std::vector<Entry>& tensors, int64_t data_start,
                          int64_t file_size) {
  std::sort(tensors.begin(), tensors.end(), [](const Entry& a, const Entry& b) {
    return std::forward_as_tuple(a.offset, EndOf(a), a.name) <
           std::forward_as_tuple(b.offset, EndOf(b), b.name);
  });
  int64_t end = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Entry& tensor = tensors[i];
    if (tensor.offset < end) {
      return Malformed("tensor ", Quote(tensor.name), " overlaps tensor ",
                       Quote(tensors[i - 1].name));
    }
    if (tensor.offset > end) {
      return Malformed("no tensor owns the ", tensor.offset - end,
                       " byte(s) before tensor ", Quote(tensor.name));
    }
    end = EndOf(tensor);
  }
  const int64_t available = file_size - data_start;
  if (end < available) {
    return Malformed("the file has ", available - end,
                     " byte(s) after its last tensor");
  }
  for (Entry& tensor : tensors) {
    if (EndOf(tensor) > available) {
      return Malformed("the file is truncated in tensor ", Quote(tensor.name),
                       ": it has ", file_size, " bytes, and lacks ",
                       end - available);
    }
    tensor.offset += data_start;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Header> ParseHeader(std::string_view start, int64_t file_size) {
  TC_ASSIGN_OR_RETURN(std::string_view json, FindJson(start, file_size));
  TC_ASSIGN_OR_RETURN(Header header, Reader().Read(json));
  TC_RETURN_IF_ERROR(
      PlaceTensors(header.tensors, kLengthBytes + std::ssize(json), file_size));
  return header;
}

}  // namespace treecomm::safetensors
