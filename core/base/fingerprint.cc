#include "treecomm/core/base/fingerprint.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace treecomm::internal {

[[gnu::flatten]] Fingerprint FingerprintOf(ByteSpan bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

}  // namespace treecomm::internal
