#include "treecomm/core/tree/path.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace treecomm {

std::string Key::ToString() const {
  if (!is_text_) return absl::StrCat(number_);
  std::string_view text = text_;
  if (!absl::ConsumePrefix(&text, internal::kForeignKeyMark))
    return internal::Quote(text);
  return absl::Utf8SafeCEscape(
      text.substr(0, std::min(text.find('\xff'), internal::kMaxQuotedBytes)));
}

std::string PathToString(absl::Span<const Key> path) {
  if (path.empty()) return "the root";
  std::string text;
  for (const Key& key : path) absl::StrAppend(&text, "[", key.ToString(), "]");
  return text;
}

namespace internal {

std::string Quote(std::string_view text) {
  if (text.size() <= kMaxQuotedBytes) {
    return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
  }
  size_t cut = kMaxQuotedBytes;
  while (cut > 0 && (text[cut] & 0xc0) == 0x80) --cut;  // Within a character.
  return absl::StrCat(Quote(text.substr(0, cut)), "... (", text.size(),
                      " bytes)");
}

}  // namespace internal
}  // namespace treecomm
