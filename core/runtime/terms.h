// The options of a call that every rank must give alike.

#ifndef TREECOMM_CORE_RUNTIME_TERMS_H_
#define TREECOMM_CORE_RUNTIME_TERMS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/fingerprint.h"

namespace treecomm::internal {

// Ranks in one operation add the same names in the same order. The views must
// outlive the terms.
class Terms {
 public:
  void Add(const char* name, int64_t number) {
    terms_.push_back({name, number, {}});
  }
  void Add(const char* name, std::string_view text) {
    terms_.push_back({name, 0, text});
  }

  Fingerprint Hash(ByteWriter& scratch) const;

  // The values as text, for Compare.
  void Encode(ByteWriter& out) const;

  // Given what each rank encoded, names the first term that differs.
  absl::Status Compare(absl::Span<const ByteSpan> encoded) const;

 private:
  struct Term {
    const char* name;
    int64_t number;
    std::string_view text;
  };

  absl::InlinedVector<Term, 8> terms_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_TERMS_H_
