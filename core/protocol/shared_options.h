// The options of a call that every rank must give alike.

#ifndef TREECOMM_CORE_PROTOCOL_SHARED_OPTIONS_H_
#define TREECOMM_CORE_PROTOCOL_SHARED_OPTIONS_H_

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/fingerprint.h"

namespace treecomm::internal {

// Ranks in one operation add the same names in the same order. The views must
// outlive this.
class SharedOptions {
 public:
  void Add(const char* name, int64_t number) { Add(name, number, {}); }
  void Add(const char* name, std::string_view text) {
    Add(name, static_cast<int64_t>(FingerprintOf(AsBytes(text)).low), text);
  }
  // `text` stands for the number in a message.
  void Add(const char* name, int64_t number, std::string_view text) {
    assert(size_ < kMaxOptions);
    numbers_[size_] = number;
    labels_[size_++] = {name, text.data(), text.size()};
  }

  Fingerprint Hash() const {
    return FingerprintOf({reinterpret_cast<const std::byte*>(numbers_),
                          size_ * sizeof numbers_[0]});
  }

  // The values as text, for Compare.
  void Encode(ByteWriter& out) const;

  // Given what each rank encoded, names the first option that differs.
  absl::Status Compare(absl::Span<const ByteSpan> encoded) const;

 private:
  static constexpr size_t kMaxOptions = 10;

  struct Label {
    const char* name;
    const char* text;
    size_t text_size;
  };

  // Only the first `size_` are set.
  int64_t numbers_[kMaxOptions];
  Label labels_[kMaxOptions];
  size_t size_ = 0;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PROTOCOL_SHARED_OPTIONS_H_
