#include "treecomm/python/native/structure_notes.h"

#include <utility>
#include <vector>

#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/base/lru_cache.h"

namespace treecomm::python {
namespace {

using internal::ByteReader;
using internal::Node;
using internal::StructurePtr;

StructurePtr BuildStructure(internal::ByteSpan notes) {
  internal::StructureBuilder builder;
  std::vector<NodeKind> open;
  ByteReader reader(notes);
  do {
    const auto step = reader.Fixed<Step>();
    if (step.kind == kClose) {
      builder.Close();
      open.pop_back();
      continue;
    }
    Key key = 0;
    if (!open.empty() && open.back() == NodeKind::kDict) {
      key = reader.Fixed<uint8_t>() != 0 ? Key(reader.Text())
                                         : Key(reader.Fixed<int64_t>());
    }
    if (step.kind == NodeKind::kLeaf) {
      builder.AddLeaf(step.type, std::move(key), TextOfTag(step.tag));
    } else {
      builder.Open(step.kind, std::move(key), reader.Text());
      open.push_back(step.kind);
    }
  } while (!open.empty() && builder.status().ok());
  return builder.Finish();
}

}  // namespace

StructurePtr StructureOf(internal::ByteSpan notes) {
  constexpr size_t kMaxStructures = 256;
  constexpr int64_t kMaxBytes = int64_t{64} << 20;
  static auto* const cache =
      new internal::LruCache<StructurePtr>(kMaxStructures, kMaxBytes);
  const internal::Fingerprint key = internal::FingerprintOf(notes);
  if (const StructurePtr* known = cache->Use(key)) return *known;
  StructurePtr built = BuildStructure(notes);
  cache->Insert(key, built,
                static_cast<int64_t>(
                    2 * (built->nodes().size() * sizeof(Node) + notes.size())));
  cache->Trim();
  return built;
}

}  // namespace treecomm::python
