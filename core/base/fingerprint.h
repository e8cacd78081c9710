// XXH3-128 of a canonical encoding, which unlike absl::Hash is the same in
// every process.

#ifndef TREECOMM_CORE_BASE_FINGERPRINT_H_
#define TREECOMM_CORE_BASE_FINGERPRINT_H_

#include <cstdint>
#include <utility>

#include "treecomm/core/base/bytes.h"

namespace treecomm::internal {

struct Fingerprint {
  friend bool operator==(const Fingerprint&, const Fingerprint&) = default;

  template <typename H>
  friend H AbslHashValue(H state, const Fingerprint& fingerprint) {
    return H::combine(std::move(state), fingerprint.low);
  }

  uint64_t low = 0;
  uint64_t high = 0;
};

Fingerprint FingerprintOf(ByteSpan bytes);

// Of them all, in order.
template <typename... Rest>
Fingerprint Combine(const Fingerprint& first, const Rest&... rest) {
  const Fingerprint all[] = {first, rest...};
  return FingerprintOf({reinterpret_cast<const std::byte*>(all), sizeof all});
}

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_BASE_FINGERPRINT_H_
