#include "treecomm/core/protocol/slot.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/core/protocol/encoded_tree.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

// `leaves` tensors under keys of `key_bytes`, and a string of `text_bytes`.
Tree MakeTree(int leaves, size_t key_bytes, size_t text_bytes) {
  std::vector<std::pair<Key, Tree>> items = {
      {"text", std::string(text_bytes, 't')}};
  for (int i = 0; i < leaves; ++i) {
    items.emplace_back(
        absl::StrCat(std::string(key_bytes, 'k'), i),
        Tensor::Of(std::vector<int16_t>(i % 5, static_cast<int16_t>(i))));
  }
  return Tree::Dict(std::move(items));
}

// Writes a slot for `tree` and reads it back, with the deferred parts fetched.
class Trip {
 public:
  Trip(const Tree& tree, size_t capacity, SchemaCache& cache) {
    EXPECT_TRUE(input_.Read(tree, {}).ok());
    input_.AddSchemaTo(outgoing_);
    outgoing_.offers_payload = true;
    if (std::byte* payload = WriteSlot(outgoing_, cache, capacity, bytes_))
      input_.Pack(payload);
    EXPECT_LE(bytes_.size(), capacity);
    EXPECT_TRUE(slot_.Read(bytes_.bytes()).ok());
    for (int i = 0; i < Part::kCount; ++i) {
      if (slot_.parts[i].mode == Part::Mode::kDeferred)
        slot_.parts[i].data = outgoing_.part(i).data();
    }
    EXPECT_TRUE(slot_.Resolve(cache, nullptr).ok());
  }

  const IncomingSlot& slot() const { return slot_; }
  ByteSpan bytes() const { return bytes_.bytes(); }

 private:
  EncodedTree input_;
  OutgoingSlot outgoing_;
  ByteWriter bytes_;
  IncomingSlot slot_;
};

TEST(SlotTest, EverySchemaArrivesWhateverFits) {
  int with_payload = 0;
  int deferred = 0;
  for (const size_t capacity : {128, 144, 256, 2048}) {
    for (int leaves = 0; leaves < 70; leaves += 3) {
      for (const size_t text_bytes : {0, 40, 90, 3000}) {
        SchemaCache cache(8, 1 << 20);
        const Tree tree = MakeTree(leaves, leaves % 7, text_bytes);
        const Trip trip(tree, capacity, cache);
        EXPECT_EQ(trip.slot().DecodeSchema().value().ToString(),
                  tree.ToString());
        with_payload += trip.slot().header.has(Header::kHasPayload);
        deferred += trip.slot().has_deferred;
      }
    }
  }
  EXPECT_GT(with_payload, 20);
  EXPECT_GT(deferred, 20);
}

TEST(SlotTest, AKnownSchemaTakesNoFurtherRound) {
  SchemaCache cache(8, 1 << 20);
  const Tree tree = MakeTree(200, 30, 4);
  EXPECT_TRUE(Trip(tree, 128, cache).slot().has_deferred);
  const Trip again(tree, 128, cache);
  EXPECT_FALSE(again.slot().has_deferred);
  EXPECT_EQ(again.slot().DecodeSchema().value().ToString(), tree.ToString());

  // A receiver whose cache has diverged says so.
  IncomingSlot unknown;
  ASSERT_TRUE(unknown.Read(again.bytes()).ok());
  SchemaCache empty(8, 1 << 20);
  EXPECT_FALSE(unknown.Resolve(empty, nullptr).ok());
}

TEST(SlotTest, EveryTruncationIsRefused) {
  SchemaCache cache(8, 1 << 20);
  const Tree tree = MakeTree(4, 2, 5);
  const Trip trip(tree, 2048, cache);
  ASSERT_TRUE(trip.slot().header.has(Header::kHasPayload));
  for (size_t size = 0; size < trip.bytes().size(); ++size) {
    EXPECT_FALSE(IncomingSlot().Read(trip.bytes().first(size)).ok()) << size;
  }
}

}  // namespace
}  // namespace treecomm::internal
