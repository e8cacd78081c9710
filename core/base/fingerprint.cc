#include "treecomm/core/base/fingerprint.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace treecomm::internal {

[[gnu::flatten]] Fingerprint FingerprintOf(ByteSpan bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

[[gnu::flatten]] Fingerprint Combine(const Fingerprint& first,
                                     const Fingerprint& second) {
  const Fingerprint both[] = {first, second};
  return FingerprintOf({reinterpret_cast<const std::byte*>(both), sizeof both});
}

}  // namespace treecomm::internal
