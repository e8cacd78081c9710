#include "treecomm/backends/p2p/schedule.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::p2p {
namespace {

using Kind = Transfer::Kind;

TEST(Schedule, CutsAMessageOfMoreThanAnIntAndBoundsTheRootsWork) {
  constexpr int64_t kBytes = (int64_t{5} << 30) + 3;
  // Never touched, so it takes no memory.
  const std::unique_ptr<std::byte[]> memory(new std::byte[kBytes]);
  const struct {
    Kind kind;
    int rank, size, peer;
    size_t neighbours;
  } cases[] = {
      {Kind::kSend, 0, 2, 1, 1},         {Kind::kRecv, 1, 2, 0, 1},
      {Kind::kBroadcast, 0, 2, 0, 1},    {Kind::kBroadcast, 1, 2, 0, 1},
      {Kind::kBroadcast, 0, 1000, 0, 2}, {Kind::kBroadcast, 1, 1000, 0, 3}};
  for (const auto& [kind, rank, size, peer, neighbours] : cases) {
    Schedule schedule(rank, size, Tuning());
    const Transfer transfer = {.kind = kind,
                               .peer = peer,
                               .bytes = kBytes,
                               .src = rank == 0 ? memory.get() : nullptr,
                               .dst = rank == 0 ? nullptr : memory.get()};
    ASSERT_TRUE(schedule.Build({transfer}, Tag::kData).ok());
    std::map<int, int64_t> moved;  // By neighbour.
    for (const Wave& wave : schedule.waves()) {
      EXPECT_LE(std::ssize(wave.relays), 2 * Tuning().window);
      for (const auto* messages : {&wave.receives, &wave.sends, &wave.relays}) {
        for (const Message& message : *messages) {
          const std::byte* start =
              messages == &wave.receives ? message.dst.data : message.src.data;
          ASSERT_EQ(start - memory.get(), moved[message.peer]);
          ASSERT_GT(message.bytes, 0);
          moved[message.peer] += message.bytes;
        }
      }
    }
    EXPECT_EQ(moved.size(), neighbours);
    for (const auto& [neighbour, bytes] : moved) EXPECT_EQ(bytes, kBytes);
  }
}

TEST(Schedule, EverySendMeetsItsReceiveInTheSameWave) {
  constexpr Tuning kTiny = {.chunk_bytes = 7, .segment_bytes = 5, .window = 3};
  std::byte memory[200] = {};
  for (int size = 2; size <= 9; ++size) {
    // Sizes, by wave, sender, receiver and tag.
    std::map<std::tuple<size_t, int, int, Tag>, std::vector<int>> sent;
    auto received = sent;
    for (int rank = 0; rank < size; ++rank) {
      std::vector<Transfer> batch = {{.kind = Kind::kSend,
                                      .peer = (rank + 1) % size,
                                      .bytes = 30,
                                      .src = memory},
                                     {.kind = Kind::kRecv,
                                      .peer = (rank + size - 1) % size,
                                      .bytes = 30,
                                      .dst = memory}};
      // From 4 ranks on, the larger one is relayed.
      for (const int root : {0, size - 1}) {
        batch.push_back({.kind = Kind::kBroadcast,
                         .peer = root,
                         .bytes = root == 0 ? 200 : 11,
                         .src = rank == root ? memory : nullptr,
                         .dst = rank == root ? nullptr : memory});
      }
      Schedule schedule(rank, size, kTiny);
      ASSERT_TRUE(schedule.Build(batch, Tag::kData).ok());
      int bytes_in = 0;
      for (size_t i = 0; i < schedule.waves().size(); ++i) {
        const Wave& wave = schedule.waves()[i];
        for (const Message& in : wave.receives) {
          received[{i, in.peer, rank, in.tag}].push_back(in.bytes);
          bytes_in += in.bytes;
        }
        for (const auto* messages : {&wave.sends, &wave.relays}) {
          for (const Message& out : *messages) {
            sent[{i, rank, out.peer, out.tag}].push_back(out.bytes);
            if (out.after == Message::kNone) continue;
            EXPECT_EQ(wave.receives.at(out.after).dst.data, out.src.data);
          }
        }
      }
      EXPECT_EQ(bytes_in,
                30 + (rank == 0 ? 0 : 200) + (rank == size - 1 ? 0 : 11));
    }
    EXPECT_TRUE(sent == received) << size << " ranks";
  }
}

TEST(Schedule, ABroadcastEntersEachOtherNodeOnce) {
  std::byte memory[1] = {};
  for (const std::vector<int>& nodes : std::vector<std::vector<int>>{
           {0, 1, 1}, {0, 1, 0, 1}, {0, 0, 2, 0, 4, 2, 0, 7, 0, 7}}) {
    const int size = static_cast<int>(nodes.size());
    for (int root = 0; root < size; ++root) {
      std::map<int, int> parent_by_sender, parent_by_receiver, entries;
      for (int rank = 0; rank < size; ++rank) {
        Schedule schedule(rank, size, Tuning(), nodes);
        const Transfer transfer = {.kind = Kind::kBroadcast,
                                   .peer = root,
                                   .bytes = 1,
                                   .src = rank == root ? memory : nullptr,
                                   .dst = rank == root ? nullptr : memory};
        ASSERT_TRUE(schedule.Build({transfer}, Tag::kData).ok());
        const Wave& wave = schedule.waves()[0];
        ASSERT_EQ(wave.receives.size(), rank == root ? 0U : 1U);
        if (rank != root) parent_by_receiver[rank] = wave.receives[0].peer;
        for (const Message& out : wave.relays) {
          EXPECT_TRUE(parent_by_sender.emplace(out.peer, rank).second);
          if (nodes[out.peer] != nodes[rank]) ++entries[nodes[out.peer]];
        }
      }
      EXPECT_EQ(parent_by_sender, parent_by_receiver);
      for (const int node : nodes) {
        EXPECT_EQ(entries[node], node == nodes[root] ? 0 : 1);
      }
    }
  }
}

TEST(Schedule, RefusesOtherKindsAndRanksThatDoNotExist) {
  Schedule schedule(0, 2, Tuning());
  for (const Transfer& transfer :
       {Transfer{.kind = Kind::kAllReduce, .bytes = 1},
        Transfer{.kind = Kind::kSend, .peer = 2, .bytes = 1}}) {
    EXPECT_TRUE(absl::IsAborted(schedule.Build({transfer}, Tag::kData)));
  }
}

}  // namespace
}  // namespace treecomm::internal::p2p
