// What a rank says of its call, and the slot that carries it:
//
//   header   32 bytes
//   out      the fingerprint of `out`, if the header has kHasOut
//   parts    if it has kHasParts: a byte with two bits of mode for each part,
//            and then each part that is not absent
//   payload  if it has kHasPayload: the packed tensors, on a multiple of 16
//
// A part is inline (a varint size and the bytes), cached (a fingerprint), or
// deferred to a further round (a varint size and a fingerprint, for the parts
// that can be cached; only the size for the others).

#ifndef TREECOMM_CORE_RUNTIME_SLOT_H_
#define TREECOMM_CORE_RUNTIME_SLOT_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/base/lru_cache.h"
#include "treecomm/core/runtime/operation.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

inline constexpr uint8_t kProtocolVersion = 1;

// Every rank's slot in an agreement has this many bytes.
constexpr size_t SlotCapacity(int ranks) {
  return std::max<size_t>(128, 65536 / ranks / 16 * 16);
}

struct Header {
  enum Flag : uint8_t {
    kHasOut = 1,
    kHasParts = 2,
    kHasPayload = 4,
    kPrepares = 8,
    kUnchecked = 16,
    kSends = 32,  // These two are for a pair.
    kReceives = 64,
  };

  bool has(Flag flag) const { return (flags & flag) != 0; }

  uint8_t version = kProtocolVersion;
  Operation operation = Operation::kBarrier;
  uint8_t verdict = 0;  // An absl::StatusCode. The message is part kValues.
  uint8_t flags = 0;
  uint32_t sequence = 0;
  int64_t payload_bytes = 0;  // Of the tree, wherever they travel.
  Fingerprint match;          // Of all that ranks must have in common.
};

// A structure or a table of shapes that the other side has seen.
struct Description {
  std::string bytes;
  StructurePtr structure;  // Decoded on first use.
};

// Both ends change theirs in the same way, so a sender knows every miss.
using DescriptionCache = LruCache<Description>;

struct Part {
  enum Index : uint8_t { kStructure, kShapes, kValues, kExtra, kCount };
  enum class Mode : uint8_t { kAbsent, kInline, kCached, kDeferred };

  static constexpr bool IsCacheable(int index) { return index <= kShapes; }

  Mode mode = Mode::kAbsent;
  uint32_t size = 0;
  const std::byte* data = nullptr;  // Null until a deferred part arrives.
  Fingerprint key;
  Description* entry = nullptr;

  ByteSpan bytes() const { return {data, size}; }
};

// What a rank has to say. The views must outlive the exchange.
struct Statement {
  // Says only that this rank's input is bad, and why.
  void Refuse(const absl::Status& verdict);

  // Says what `outs`, which are valid, can receive.
  void Expect(absl::Span<const Tree> outs) {
    header.flags |= Header::kHasOut;
    out = OutFingerprint(outs);
  }

  ByteSpan part(int index) const;

  Header header;
  Fingerprint out;
  const StructurePtr* structure = nullptr;
  ByteSpan shapes;
  ByteSpan values;
  ByteSpan extra;
  // Whether the payload may ride along if there is room.
  bool offers_payload = false;
};

// Writes all but the payload. Returns the place for that, if it rides along.
std::byte* WriteSlot(const Statement& statement, const DescriptionCache& cache,
                     size_t capacity, ByteWriter& out);

// What a rank said. It views the slot, the cache and the deferred bytes.
struct Notice {
  // Checks the slot. Of another version it reads the header alone.
  absl::Status Read(ByteSpan slot);

  // Looks up the cached parts and caches the new ones, once all have arrived.
  // `own` is this rank's structure if the notice is its own.
  absl::Status Resolve(DescriptionCache& cache, const StructurePtr* own);

  absl::Status verdict() const;
  absl::StatusOr<Schema> DecodeSchema() const;
  ByteSpan payload() const {
    return {payload_data, static_cast<size_t>(header.payload_bytes)};
  }

  Header header;
  Fingerprint out;
  std::array<Part, Part::kCount> parts;
  const std::byte* payload_data = nullptr;
  int64_t control_bytes = 0;  // Used, beside the payload.
  bool has_deferred = false;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_SLOT_H_
