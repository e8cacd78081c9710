#include "treecomm/core/runtime/terms.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/rank_list.h"

namespace treecomm::internal {

Fingerprint Terms::Hash(ByteWriter& scratch) const {
  scratch.Clear();
  for (const Term& term : terms_) {
    scratch.Fixed(term.number);
    scratch.Text(term.text);
  }
  return FingerprintOf(scratch.bytes());
}

void Terms::Encode(ByteWriter& out) const {
  for (const Term& term : terms_) {
    out.Text(term.text.empty() ? absl::StrCat(term.number)
                               : std::string(term.text));
  }
}

absl::Status Terms::Compare(absl::Span<const ByteSpan> encoded) const {
  constexpr size_t kMaxShownBytes = 300;
  std::vector<ByteReader> readers(encoded.begin(), encoded.end());
  std::vector<std::string> values(readers.size());
  for (const Term& term : terms_) {
    for (size_t rank = 0; rank < readers.size(); ++rank) {
      values[rank] = readers[rank].Text();
    }
    if (std::count(values.begin(), values.end(), values[0]) ==
        std::ssize(values)) {
      continue;
    }
    for (std::string& value : values) {
      if (value.size() > kMaxShownBytes)
        value.replace(kMaxShownBytes, value.size(), "...");
    }
    return absl::FailedPreconditionError(
        absl::StrCat("ranks disagree on ", term.name, ": ",
                     GroupByRank(values, "has", "have")));
  }
  return absl::OkStatus();
}

}  // namespace treecomm::internal
