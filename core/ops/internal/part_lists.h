// How a rank tells the others what it has and wants in a transfer.
//
// Its roster has an entry for each name. Its kinds are the distinct lists of
// boxes, to which the entries refer. The ranks of one job mostly have the same
// roster, which then travels once, and few kinds.

#ifndef TREECOMM_CORE_OPS_INTERNAL_PART_LISTS_H_
#define TREECOMM_CORE_OPS_INTERNAL_PART_LISTS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/ops/parts.h"
#include "treecomm/core/plan/cells.h"

namespace treecomm::internal {

struct PartList {
  ByteSpan roster;
  Fingerprint roster_key;
  ByteSpan kinds;
};

std::string EncodeName(const Path& name);
// As PathToString shows the path.
std::string ShowName(std::string_view encoded);

struct RosterEntry {
  std::string_view name;  // Encoded.
  uint32_t kind;
  // The first entry for which the rank wants the same memory, or this one.
  uint32_t tie;
  bool has;
  bool wants;
};

void WriteRosterEntry(const RosterEntry& entry, ByteWriter& roster);
absl::StatusOr<std::vector<RosterEntry>> ReadRoster(ByteSpan roster);

struct KindPart {
  Claim::Role role;
  DType dtype;
  Dims whole;
  absl::InlinedVector<Interval, 4> box;
};
using Kind = std::vector<KindPart>;

// A kind is its parts, one after another. The kinds are each ByteWriter::Sized.
void WriteKindPart(Claim::Role role, const Parts::Entry& part,
                   ByteWriter& kind);
absl::StatusOr<std::vector<Kind>> ReadKinds(ByteSpan kinds);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_PART_LISTS_H_
