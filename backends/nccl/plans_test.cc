// Which of NCCL's calls an operation becomes: on the stand-in, and at sizes
// past its reach on a simulator with the same traits.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "treecomm/backends/nccl/nccl_backend.h"
#include "treecomm/backends/nccl/stand_in/stand_in.h"
#include "treecomm/backends/nccl/test_util.h"
#include "treecomm/core/runtime/state.h"
#include "treecomm/sim/launch.h"
#include "treecomm/sim/simulator.h"

namespace treecomm::internal::gpu {
namespace {

struct Way {
  std::string nccl_call;
  std::function<absl::Status(Communicator&, const Tree&)> run;
};

absl::Status Move(Communicator& comm, const Tree& tree, const Placement& src,
                  const Placement& dst,
                  Summation summation = Summation::kDefault) {
  const Mesh line({comm.size()});
  return Reshard(comm, tree, Layout(line, {src}), Layout(line, {dst}),
                 {.summation = summation})
      .status();
}

std::vector<Way> Ways() {
  using C = Communicator;
  return {
      {"ncclAllReduce",
       [](C& c, const Tree& x) { return AllReduce(c, x).status(); }},
      {"ncclAllReduce",
       [](C& c, const Tree& x) {
         return AllReduce(c, x, {.op = ReduceOp::kMean, .out = &x}).status();
       }},
      {"ncclBroadcast",
       [](C& c, const Tree& x) { return Broadcast(c, x).status(); }},
      {"ncclAllGather",
       [](C& c, const Tree& x) { return AllGather(c, x).status(); }},
      {"ncclAllGather",
       [](C& c, const Tree& x) { return AllGatherConcat(c, x).status(); }},
      {"ncclAllGather",
       [](C& c, const Tree& x) { return Move(c, x, Shard{0}, Replicate{}); }},
      {"ncclReduceScatter",
       [](C& c, const Tree& x) { return Move(c, x, Partial{}, Shard{0}); }},
      {"ncclAllReduce", [](C& c, const Tree& x) {
         return Move(c, x, Partial{}, Replicate{}, Summation::kAnyOrder);
       }}};
}

// An f32 matrix on the device, with whatever its memory holds.
absl::StatusOr<Tensor> Matrix(Communicator& comm, int64_t rows,
                              int64_t columns) {
  TC_ASSIGN_OR_RETURN(const Buffer memory,
                      comm.device().Allocate(4 * rows * columns));
  return Tensor::Wrap(memory.get(), DType::kF32, {rows, columns},
                      {.location = comm.location(), .owner = memory});
}

// Its devices hold no data, so any size is quick.
void RunHollow(int ranks,
               absl::FunctionRef<absl::Status(Communicator&)> function) {
  const auto run = [&](BareRank& bare) -> absl::Status {
    TC_ASSIGN_OR_RETURN(
        Communicator comm,
        Communicator::Create(std::move(bare.transport), bare.device));
    return function(comm);
  };
  EXPECT_OK(Launch(ranks, run, {.traits = SimTraits::Nccl()}, Memory::kHollow));
}

// The transfers of a repeated call, without its agreement.
int64_t Transfers(Communicator& comm, absl::FunctionRef<absl::Status()> call) {
  EXPECT_OK(call());
  const Stats before = comm.stats();
  EXPECT_OK(call());
  return (comm.stats() - before).messages - 1;
}

TEST(Plans, TheSimulatorHasTheBackendsTraits) {
  const NcclStandIn stand_in({.gpus = 1});
  EXPECT_OK(RunOnGpus({}, [](Communicator& comm) {
    const TransportTraits real =
        CommunicatorAccess::state(comm)->resources.topology.traits;
    const auto all = [](const auto& t) {
      return std::tuple(t.direct_bytes, t.summable_dtypes, t.has_all_gather,
                        t.can_average, t.has_reduce_scatter,
                        t.wants_few_transfers, t.reduces_by_levels);
    };
    EXPECT_EQ(all(real), all(SimTraits::Nccl()));
    return absl::OkStatus();
  }));
}

TEST(Plans, ATensorFarPastTheStagingIsOneCallOfTheRightKind) {
  NcclStandIn stand_in({.gpus = 2});
  const auto run = [&](BareRank& host) -> absl::Status {
    NcclOptions options;
    options.gpu = host.transport->rank();
    options.communicator.staging_bytes = 64 << 10;
    TC_ASSIGN_OR_RETURN(
        Communicator comm,
        CreateNcclCommunicator(std::move(host.transport), options));
    TC_ASSIGN_OR_RETURN(const Tensor x, Matrix(comm, 1024, 512));
    for (const Way& way : Ways()) {
      auto before = stand_in.counters(comm.rank()).calls;
      EXPECT_EQ(Transfers(comm, [&] { return way.run(comm, x); }), 1);
      auto after = stand_in.counters(comm.rank()).calls;
      EXPECT_EQ(after[way.nccl_call] - before[way.nccl_call], 2)
          << way.nccl_call;
    }
    return comm.Synchronize();
  };
  EXPECT_OK(Launch(2, run));
  EXPECT_OK(stand_in.CheckNoLeaks());
}

TEST(Plans, AContiguousGiBIsOneTransfer) {
  RunHollow(16, [](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(const Tensor x, Matrix(comm, 16384, 16384));
    for (const Way& way : Ways()) {
      EXPECT_EQ(Transfers(comm, [&] { return way.run(comm, x); }), 1)
          << way.nccl_call;
    }
    return absl::OkStatus();
  });
}

TEST(Plans, OneRanksStridesMakeAllRanksCut) {
  RunHollow(4, [](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(Tensor x, Matrix(comm, 16384, 16384));
    if (comm.rank() == 0) x = x.Transpose(0, 1).value();
    for (const Way& way : Ways()) {
      EXPECT_GE(Transfers(comm, [&] { return way.run(comm, x); }), 16)
          << way.nccl_call;
    }
    return absl::OkStatus();
  });
}

TEST(Plans, APairCutsOnlyWhatItsOwnEndsMustStage) {
  RunHollow(3, [](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(const Tensor x, Matrix(comm, 16384, 16384));
    const Tree strided = x.Transpose(0, 1).value();
    if (comm.rank() == 0) {
      TC_RETURN_IF_ERROR(Send(comm, x, 1));
      return Send(comm, x, 2);
    }
    TC_RETURN_IF_ERROR(
        Recv(comm, 0, {.out = comm.rank() == 2 ? &strided : nullptr}).status());
    EXPECT_EQ(comm.stats().rounds - 1, comm.rank() == 2 ? 32 : 1);
    return absl::OkStatus();
  });
}

TEST(Plans, SmallAndRaggedCallsAreOneTransfer) {
  RunHollow(64, [](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(const Tensor boxes, Matrix(comm, 3 * comm.rank(), 5));
    TC_ASSIGN_OR_RETURN(const Tensor terms, Matrix(comm, 127, 5));
    const Tree ragged = Tree::List({boxes, terms});
    const Tree even = Tree::List({terms, terms});
    EXPECT_EQ(Transfers(comm, [&] { return AllGather(comm, ragged).status(); }),
              1);
    EXPECT_EQ(
        Transfers(comm, [&] { return AllGatherConcat(comm, ragged).status(); }),
        1);
    TC_ASSIGN_OR_RETURN(const Dispatched part, Dispatch(comm, even));
    EXPECT_EQ(
        Transfers(
            comm,
            [&] { return Undispatch(comm, part.local, part.split).status(); }),
        1);
    EXPECT_EQ(Transfers(comm,
                        [&] {
                          return AllReduce(comm, even,
                                           {.summation = Summation::kAnyOrder})
                              .status();
                        }),
              1);
    EXPECT_EQ(Transfers(comm,
                        [&] {
                          return Move(comm, even, Partial{}, Shard{0},
                                      Summation::kAnyOrder);
                        }),
              1);
    return absl::OkStatus();
  });
}

// 256 + 1 rounds to 256 in bf16, so rounding each node's sum would lose the
// ones.
TEST(Plans, HalvesCrossBetweenNodesInF32) {
  constexpr int kRanks = 36;
  constexpr int64_t kCount = 40'001;
  const auto filled = [](uint16_t bits) {
    std::vector<uint16_t> all(kCount, bits);
    return std::string(reinterpret_cast<const char*>(all.data()), 2 * kCount);
  };
  const auto run = [&](Communicator& comm) -> absl::Status {
    // 256, -256 and 1. Each of the first two shares its node with a 1.
    std::string mine = filled(comm.rank() == 0    ? 0x4380
                              : comm.rank() == 34 ? 0xc380
                                                  : 0x3f80);
    TC_ASSIGN_OR_RETURN(const Tensor x,
                        Tensor::Wrap(mine.data(), DType::kBF16, {kCount}));
    // The weight is for the other leaf's mean alone.
    TC_ASSIGN_OR_RETURN(const Tree both,
                        AllReduce(comm, Tree::Dict({{"x", x}, {"loss", 1.0}}),
                                  {.subtree_ops = {{{"loss"}, ReduceOp::kMean}},
                                   .weight = comm.rank() % 3}));
    const Tree sum = both["x"];
    EXPECT_TRUE(sum.as<Tensor>().value().ToBytes().value() ==
                filled(0x4208));  // 34
    EXPECT_GT(comm.stats().rounds, 6);
    return absl::OkStatus();
  };
  SimOptions options = {.traits = SimTraits::Nccl()};
  options.traits.ranks_per_node = 2;
  options.communicator.staging_bytes = 200'000;
  EXPECT_OK(Simulate(kRanks, run, options));
}

TEST(Plans, RanksMustAgreeOnOneDTypePerBlock) {
  const NcclStandIn stand_in({.gpus = 2});
  EXPECT_OK(Launch(2, [&](BareRank& host) -> absl::Status {
    const int rank = host.transport->rank();
    TC_ASSIGN_OR_RETURN(Communicator comm,
                        CreateNcclCommunicator(
                            std::move(host.transport),
                            {.gpu = rank, .one_dtype_per_block = rank == 0}));
    EXPECT_ERROR(AllGather(comm, 1).status(),
                 absl::StatusCode::kFailedPrecondition, "one_dtype_per_block");
    return absl::OkStatus();
  }));
}

TEST(Plans, ManyRanksWithNoHostTransportAgreeByAnAllReduce) {
  NcclStandIn stand_in({.gpus = 17});
  EXPECT_OK(RunOnGpus({}, [&](Communicator& comm) -> absl::Status {
    TC_RETURN_IF_ERROR(Barrier(comm));
    auto calls = stand_in.counters(comm.rank()).calls;
    EXPECT_EQ(calls["ncclAllReduce"], 1);
    EXPECT_EQ(calls["ncclAllGather"], 0);
    return ExpectWorking(comm);
  }));
  EXPECT_OK(stand_in.CheckNoLeaks());
}

}  // namespace
}  // namespace treecomm::internal::gpu
