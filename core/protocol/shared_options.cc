#include "treecomm/core/protocol/shared_options.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/rank_list.h"

namespace treecomm::internal {

void SharedOptions::Encode(ByteWriter& out) const {
  for (size_t i = 0; i < size_; ++i) {
    const Label& label = labels_[i];
    out.Text(label.text_size == 0 ? absl::StrCat(numbers_[i])
                                  : std::string(label.text, label.text_size));
  }
}

absl::Status SharedOptions::Compare(absl::Span<const ByteSpan> encoded) const {
  constexpr size_t kMaxShownBytes = 300;
  std::vector<ByteReader> readers(encoded.begin(), encoded.end());
  std::vector<std::string> values(readers.size());
  for (const Label& option : absl::MakeConstSpan(labels_, size_)) {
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
        absl::StrCat("ranks disagree on ", option.name, ": ",
                     GroupByRank(values, "has", "have")));
  }
  return absl::OkStatus();
}

}  // namespace treecomm::internal
