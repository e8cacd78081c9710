// Names for the places in a tree.
//
//   Path path = {"layers", 3, "bias"};
//   PathToString(path)  // ["layers"][3]["bias"]

#ifndef TREECOMM_CORE_TREE_PATH_H_
#define TREECOMM_CORE_TREE_PATH_H_

#include <compare>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"

namespace treecomm {

// A dict's key, which is an integer or any text, or an index into a list.
class Key {
 public:
  // NOLINTBEGIN(google-explicit-constructor): keys are written as literals.
  template <std::integral T>
  Key(T number) : number_(static_cast<int64_t>(number)) {}
  Key(std::string text) : is_text_(true), text_(std::move(text)) {}
  Key(std::string_view text) : is_text_(true), text_(text) {}
  Key(const char* text) : is_text_(true), text_(text) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_text() const { return is_text_; }
  int64_t number() const { return number_; }         // 0 for text.
  const std::string& text() const { return text_; }  // Empty for a number.

  // 3 or "bias", quoted and escaped.
  std::string ToString() const;

  // Numbers sort before text, and text sorts by its bytes.
  friend std::strong_ordering operator<=>(const Key&, const Key&) = default;

 private:
  bool is_text_ = false;
  int64_t number_ = 0;
  std::string text_;
};

// The keys from the root down. The root's own path is empty.
using Path = std::vector<Key>;

// The empty path is "the root".
std::string PathToString(absl::Span<const Key> path);

namespace internal {

inline constexpr size_t kMaxQuotedBytes = 200;

// Starts a key that stands for one of a binding's own types. Then come how
// messages show it, the byte 0xff, and the binding's encoding. No UTF-8 has
// these bytes.
inline constexpr std::string_view kForeignKeyMark = "\xff\xfe";

// Text in quotes, escaped, and cut short if it is longer than that.
std::string Quote(std::string_view text);

}  // namespace internal
}  // namespace treecomm

#endif  // TREECOMM_CORE_TREE_PATH_H_
