// The protocol of the rings and flags. Ranks are threads with one mapping
// between them, since ThreadSanitizer knows memory by its address.

#include "treecomm/backends/shm/endpoint.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "treecomm/backends/shm/linux.h"
#include "treecomm/backends/shm/node.h"
#include "treecomm/backends/shm/region.h"
#include "treecomm/backends/shm/ring_copier.h"

namespace treecomm::internal::shm {
namespace {

using Bytes = std::vector<std::byte>;
using p2p::Tag;
using testing::HasSubstr;

Deadline Later() { return Deadline::After(absl::Seconds(50)); }

class Ranks {
 public:
  explicit Ranks(int size) : memory_(CreateMemoryFile().value()) {
    std::vector<std::shared_ptr<Node>> nodes;
    std::vector<Endpoint::Member> members;
    for (int rank = 0; rank < size; ++rank) {
      File copy(fcntl(memory_.get(), F_DUPFD_CLOEXEC, 0));
      nodes.push_back(Node::Open(std::move(copy), rank, size).value());
      members.push_back({rank, rank});
    }
    region_ = std::make_unique<Region>(
        nodes[0]->MapRegion(0, 0, Region::Bytes(size), 1).value(), size);
    for (const std::shared_ptr<Node>& node : nodes) {
      // With no periodic check, a lost wake-up lasts until the deadline.
      ends_.push_back(std::make_unique<Endpoint>(node, members, *region_,
                                                 std::chrono::hours(1)));
    }
  }

  Endpoint& operator[](int rank) { return *ends_[rank]; }
  const Region& region() const { return *region_; }

  void Run(absl::FunctionRef<void(int, Endpoint&)> body) {
    const Deadline deadline = Later();
    std::vector<std::thread> threads;
    threads.reserve(ends_.size());
    for (int rank = 0; rank < std::ssize(ends_); ++rank) {
      threads.emplace_back([&, rank] { body(rank, *ends_[rank]); });
    }
    for (std::thread& thread : threads) thread.join();
    EXPECT_FALSE(deadline.Passed()) << "a rank was not woken";
  }

  int64_t BytesInUse() const {
    struct stat facts = {};
    fstat(memory_.get(), &facts);
    return int64_t{facts.st_blocks} * 512;
  }
  void DropRegion() {
    ends_.clear();
    region_.reset();
  }

 private:
  File memory_;
  std::unique_ptr<Region> region_;
  std::vector<std::unique_ptr<Endpoint>> ends_;
};

absl::Status Send(Endpoint& end, int peer, const Bytes& bytes) {
  return end.Call([&] {
    end.Send(peer, Tag::kData, bytes.data(), static_cast<int>(bytes.size()));
    return end.WaitForAll(Later());
  });
}

absl::Status Receive(Endpoint& end, int peer, Bytes& bytes) {
  return end.Call([&] {
    end.Receive(peer, Tag::kData, bytes.data(), static_cast<int>(bytes.size()),
                nullptr);
    return end.WaitForAll(Later());
  });
}

// From no bytes to more than a ring. Both ends work out the same.
Bytes MessageOf(int step, int from, int to, int tag) {
  std::mt19937 random(((step * 16 + from) * 16 + to) * 2 + tag);
  const int bits = step % 16 == 0 ? 22 : static_cast<int>(random() % 16);
  Bytes bytes(random() % (1U << bits), static_cast<std::byte>(random()));
  for (size_t i = 0; i < bytes.size(); i += 61) {
    bytes[i] = static_cast<std::byte>(i / 61);
  }
  return bytes;
}

class EndpointTest : public testing::TestWithParam<int> {};

// Ranks pause at random, so that their peers spin, sleep, and fill the rings.
TEST_P(EndpointTest, EveryMessageArrivesWholeAndInOrder) {
  const int size = GetParam();
  Ranks(size).Run([&](int rank, Endpoint& end) {
    std::mt19937 pauses(rank);
    for (int step = 0; step < 400 / size; ++step) {
      if (pauses() % 8 == 0) absl::SleepFor(absl::Microseconds(pauses() % 900));
      std::vector<Bytes> sent, expected, got;
      for (int peer = 0; peer < size; ++peer) {
        for (int tag = 0; tag < 2 && peer != rank; ++tag) {
          const Bytes& out =
              sent.emplace_back(MessageOf(step, rank, peer, tag));
          end.Send(peer, static_cast<Tag>(tag + 1), out.data(),
                   static_cast<int>(out.size()));
          // Receives are posted in the other order.
          expected.push_back(MessageOf(step, peer, rank, 1 - tag));
          Bytes& in = got.emplace_back(expected.back().size());
          end.Receive(peer, static_cast<Tag>(2 - tag), in.data(),
                      static_cast<int>(in.size()), nullptr);
        }
      }
      ASSERT_EQ(end.Call([&] { return end.WaitForAll(Later()); }),
                absl::OkStatus());
      ASSERT_TRUE(got == expected) << "step " << step;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Ranks, EndpointTest, testing::Values(2, 5));

TEST(Endpoint, WhatARankSentBeforeItLeftStillArrives) {
  Ranks ranks(2);
  const Bytes sent(300'000, std::byte{7});
  ASSERT_TRUE(Send(ranks[0], 1, sent).ok());
  ranks[0].Leave(absl::AbortedError("done"));
  Bytes got(sent.size());
  EXPECT_TRUE(Receive(ranks[1], 0, got).ok());
  EXPECT_TRUE(got == sent);
  EXPECT_EQ(Receive(ranks[1], 0, got).message(),
            "rank 0 closed the communicator: done");
}

TEST(Endpoint, AFailureReachesRanksThatWaitForOthers) {
  Ranks(3).Run([](int rank, Endpoint& end) {
    if (rank == 0) {
      absl::SleepFor(absl::Milliseconds(20));
      return end.Fail(absl::AbortedError("enough"));
    }
    Bytes got(1);
    EXPECT_EQ(Receive(end, 3 - rank, got).message(),
              "rank 0 closed the communicator: enough");
  });
}

TEST(Endpoint, AMessageOfAnotherSizeIsAnError) {
  for (const int bytes : {99, 101, 1 << 19}) {
    Ranks ranks(2);
    ASSERT_TRUE(Send(ranks[0], 1, Bytes(bytes)).ok());
    Bytes got(100);
    EXPECT_THAT(Receive(ranks[1], 0, got).message(),
                HasSubstr(bytes < 100 ? "rank 0 sent less than the 100"
                                      : "rank 0 sent more than the 100"));
  }
}

TEST(Endpoint, ARecordIsCheckedBeforeItSizesAnything) {
  constexpr auto kData = static_cast<uint8_t>(Tag::kData);
  for (const RecordHeader header :
       {RecordHeader{UINT32_MAX, kData, 1}, RecordHeader{1 << 20, kData, 1},
        RecordHeader{128, kData, 1}, RecordHeader{1, kData, 0},
        RecordHeader{64, 200, 1}}) {
    Ranks ranks(2);
    ASSERT_TRUE(Send(ranks[0], 1, Bytes(64)).ok());
    std::memcpy(ranks.region().ring(0, 1).records, &header, sizeof(header));
    Bytes got(2 << 20);
    EXPECT_EQ(Receive(ranks[1], 0, got).message(),
              "rank 0 wrote a malformed record");
  }
}

TEST(StoreChooser, FollowsTheCostsAndIgnoresOneOutlier) {
  StoreChooser chooser;
  // Returns how many of the chunks streamed.
  const auto copy = [&](int chunks, double ordinary_cost) {
    int streamed = 0;
    for (int i = 0; i < chunks; ++i) {
      const bool streams = chooser.streams_next();
      streamed += streams ? 1 : 0;
      chooser.Advance(!chooser.times_next() ? 0 : streams ? 1 : ordinary_cost);
    }
    return streamed;
  };
  EXPECT_LT(copy(1000, 1.5), 70);
  while (!chooser.times_next()) copy(1, 1.5);
  copy(2, 100);
  EXPECT_LT(copy(200, 1.5), 15);
  EXPECT_GT(copy(1000, 8), 970);
  copy(300, 1.5);
  EXPECT_LT(copy(1000, 1.5), 70);
}

TEST(Region, GrowsWithRanksAndIsGivenBack) {
  EXPECT_LE(Region::Bytes(64), 255 << 20);
  for (int ranks = 1; ranks <= kMaxRanks; ++ranks) {
    ASSERT_LE(Region::Bytes(ranks), MaxRegionBytes(ranks));
  }
  Ranks ranks(2);
  const int64_t before = ranks.BytesInUse();
  ASSERT_TRUE(Send(ranks[0], 1, Bytes(1 << 19)).ok());
  EXPECT_GE(ranks.BytesInUse(), 1 << 19);
  ranks.DropRegion();
  EXPECT_LE(ranks.BytesInUse(), before);
}

}  // namespace
}  // namespace treecomm::internal::shm
