// Programs with the bugs that people write, each beside its correct twin. Every
// bug is reported, under any schedule, and no twin is.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/simulator.h"
#include "treecomm/sim/test_util.h"

namespace treecomm::internal {
namespace {

constexpr int kRanks = 4;
constexpr auto kMismatch = absl::StatusCode::kFailedPrecondition;
constexpr auto kBadInput = absl::StatusCode::kInvalidArgument;
constexpr auto kHang = absl::StatusCode::kDeadlineExceeded;

struct Program {
  const char* name;
  absl::StatusCode code;
  std::vector<std::string_view> phrases;
  // The twin is the same function with `bug` false.
  absl::Status (*run)(Communicator& comm, bool bug);
};

void PrintTo(const Program& program, std::ostream* out) {
  *out << program.name;
}

Tensor F32(Shape shape) { return *Tensor::Zeros(DType::kF32, shape); }
Tree Loss(Tree value) { return Tree::Dict({{"loss", std::move(value)}}); }
bool On(const Communicator& comm, int rank) { return comm.rank() == rank; }
int Right(const Communicator& comm) { return (comm.rank() + 1) % comm.size(); }
int Left(const Communicator& comm) {
  return (comm.rank() + comm.size() - 1) % comm.size();
}

absl::StatusOr<Communicator> Subgroup(Communicator& comm, int color) {
  auto group = Split(comm, color);
  if (!group.ok()) return group.status();
  return std::move(**group);
}

Layout OnLine(Placement placement, std::vector<int> ranks = {}) {
  return {Mesh({kRanks}, std::move(ranks)), {std::move(placement)}};
}

const Program kDisagreements[] = {
    {"OtherOperation",
     kMismatch,
     {"Barrier", "AllReduce", "rank 2"},
     [](Communicator& comm, bool bug) {
       return bug && On(comm, 2) ? Barrier(comm) : AllReduce(comm, 1).status();
     }},
    {"SwappedOrder",
     kMismatch,
     {"Broadcast", "AllGather", "rank 1"},
     [](Communicator& comm, bool bug) {
       const bool swapped = bug && On(comm, 1);
       if (swapped) TC_RETURN_IF_ERROR(AllGather(comm, 1).status());
       TC_RETURN_IF_ERROR(Broadcast(comm, 1).status());
       return swapped ? absl::OkStatus() : AllGather(comm, 1).status();
     }},
    {"EveryoneIsRoot",
     kMismatch,
     {"root"},
     [](Communicator& comm, bool bug) {
       return Broadcast(comm, 1, {.root = bug ? comm.rank() : 0}).status();
     }},
    {"OtherReduceOp",
     kMismatch,
     {"max", "rank 3"},
     [](Communicator& comm, bool bug) {
       const ReduceOp op = bug && On(comm, 3) ? ReduceOp::kMax : ReduceOp::kSum;
       return AllReduce(comm, F32({2}), {.op = op}).status();
     }},
    {"KeyOnOneRank",
     kMismatch,
     {"[\"aux\"]", "rank 1"},
     [](Communicator& comm, bool bug) {
       Tree metrics = Loss(0.5);
       if (On(comm, 1)) TC_RETURN_IF_ERROR(metrics.Set({"aux"}, 0.1));
       return AllReduce(comm, metrics,
                        {.missing = bug ? Missing::kError : Missing::kSkip})
           .status();
     }},
    {"OtherDType",
     kMismatch,
     {"[\"loss\"]", "bf16", "rank 0"},
     [](Communicator& comm, bool bug) {
       const DType dtype = bug && On(comm, 0) ? DType::kBF16 : DType::kF32;
       return AllReduce(comm, Loss(*Tensor::Zeros(dtype, {8}))).status();
     }},
    {"ShortLastBatch",
     kMismatch,
     {"f32[5]", "f32[8]", "rank 3"},
     [](Communicator& comm, bool bug) {
       const Tree losses = Loss(F32({On(comm, 3) ? 5 : 8}));
       return (bug ? AllReduce(comm, losses) : AllGatherConcat(comm, losses))
           .status();
     }},
    {"SameSizeOtherShape",
     kMismatch,
     {"f32[300,200]", "rank 2"},
     [](Communicator& comm, bool bug) {
       return AllReduce(comm,
                        bug && On(comm, 2) ? F32({300, 200}) : F32({200, 300}))
           .status();
     }},
    {"LongerList",
     kMismatch,
     {"rank 1"},
     [](Communicator& comm, bool bug) {
       const std::vector<Tree> layers(bug && On(comm, 1) ? 3 : 2, F32({4}));
       return AllReduce(comm, Tree::List(layers)).status();
     }},
    {"UnusedParameter",
     kMismatch,
     {"[\"loss\"]", "null", "rank 2"},
     [](Communicator& comm, bool bug) {
       return AllReduce(comm, Loss(bug && On(comm, 2) ? Tree() : F32({4})))
           .status();
     }},
    {"UnequalStrings",
     kMismatch,
     {"[\"split\"]", "rank 3"},
     [](Communicator& comm, bool bug) {
       const char* split = bug && On(comm, 3) ? "test" : "train";
       return AllReduce(comm, Tree::Dict({{"split", split}, {"n", 1}}))
           .status();
     }},
    {"ConcatAlongTheWrongDim",
     kMismatch,
     {"f32[4,1]", "f32[4,2]"},
     [](Communicator& comm, bool bug) {
       return AllGatherConcat(comm, F32({4, comm.rank() + 1}),
                              {.dim = bug ? 0 : 1})
           .status();
     }},
    {"GatherMeetsAllGather",
     kMismatch,
     {"AllGather", "rank 0"},
     [](Communicator& comm, bool bug) {
       return (bug && On(comm, 0) ? AllGather(comm, 1) : Gather(comm, 1))
           .status();
     }},
    {"UncheckedShapesDiffer",
     kMismatch,
     {"rank 1"},
     [](Communicator& comm, bool bug) {
       return AllReduce(comm, F32({bug && On(comm, 1) ? 9 : 8}),
                        {.check = false})
           .status();
     }},
    {"PreparedRunsSwapped",
     kMismatch,
     {"rank 2"},
     [](Communicator& comm, bool bug) {
       TC_ASSIGN_OR_RETURN(Prepared a, PrepareAllReduce(comm, F32({8})));
       TC_ASSIGN_OR_RETURN(Prepared b, PrepareAllReduce(comm, F32({8})));
       if (bug && On(comm, 2)) std::swap(a, b);
       TC_RETURN_IF_ERROR(a.Run());
       return b.Run();
     }},
    {"PreparedRingsSwapped",
     kMismatch,
     {"PrepareSendRecv #", "rank 2"},
     [](Communicator& comm, bool bug) {
       TC_ASSIGN_OR_RETURN(
           Prepared a,
           PrepareSendRecv(comm, F32({8}), Right(comm), Left(comm)));
       TC_ASSIGN_OR_RETURN(
           Prepared b,
           PrepareSendRecv(comm, F32({8}), Right(comm), Left(comm)));
       if (bug && On(comm, 2)) std::swap(a, b);
       TC_RETURN_IF_ERROR(a.Run());
       return b.Run();
     }},
    {"OtherLayout",
     kMismatch,
     {"[\"loss\"]", "Replicate", "rank 2"},
     [](Communicator& comm, bool bug) {
       return Reshard(
                  comm, Loss(F32({2, 8})), OnLine(Shard{0}),
                  bug && On(comm, 2) ? OnLine(Replicate()) : OnLine(Shard{1}))
           .status();
     }},
    {"BalancedRowsCalledChunks",
     kMismatch,
     {"[\"loss\"]", "rank"},
     [](Communicator& comm, bool bug) {
       const Shard rows = {0, bug ? ShardRule::kChunk : ShardRule::kBalanced};
       return Collect(comm, Loss(F32({On(comm, 0) ? 2 : 1})), OnLine(rows))
           .status();
     }},
    {"EachRankDispatchesItsOwnBatch",
     kMismatch,
     {"f32[9]", "rank 1"},
     [](Communicator& comm, bool bug) {
       const Tree batch = F32({On(comm, 1) ? 9 : 8});
       return (bug ? Dispatch(comm, batch) : Scatter(comm, batch)).status();
     }},
    {"BothSendFirst",
     kMismatch,
     {"send"},
     [](Communicator& comm, bool bug) {
       const int peer = comm.rank() ^ 1;
       if (!bug) return SendRecv(comm, 1, peer, peer).status();
       TC_RETURN_IF_ERROR(Send(comm, 1, peer));
       return Recv(comm, peer).status();
     }},
};

const Program kBadInputs[] = {
    {"RootPastTheEnd",
     kBadInput,
     {"root", "4"},
     [](Communicator& comm, bool bug) {
       return Broadcast(comm, 1, {.root = comm.size() - !bug}).status();
     }},
    {"WorldRankAsRootOfAGroup",
     kBadInput,
     {"ranks 2-3", "root"},
     [](Communicator& comm, bool bug) {
       TC_ASSIGN_OR_RETURN(Communicator pair, Subgroup(comm, comm.rank() / 2));
       return Broadcast(pair, 1, {.root = bug ? comm.rank() / 2 * 2 : 0})
           .status();
     }},
    {"NegativeWeight",
     kBadInput,
     {"weight", "rank 1"},
     [](Communicator& comm, bool bug) {
       return AllReduce(comm, 1.0,
                        {.op = ReduceOp::kMean,
                         .weight = bug && On(comm, 1) ? -1 : 2})
           .status();
     }},
    {"MisspeltKey",
     kBadInput,
     {"lsos", "rank 2"},
     [](Communicator& comm, bool bug) {
       return AllReduce(comm, Loss(1)[bug && On(comm, 2) ? "lsos" : "loss"])
           .status();
     }},
    {"TooFewTreesForAllToAll",
     kBadInput,
     {"rank 3"},
     [](Communicator& comm, bool bug) {
       const std::vector<Tree> trees(comm.size() - (bug && On(comm, 3)), 1);
       return AllToAll(comm, trees).status();
     }},
    {"OutOverlapsInput",
     kBadInput,
     {"overlap"},
     [](Communicator& comm, bool bug) {
       const Tensor memory = F32({16});
       const Tree out = *memory.Slice(0, bug ? 4 : 8, 8);
       return AllReduce(comm, *memory.Slice(0, 0, 8), {.out = &out}).status();
     }},
    {"MeshCountsFromOne",
     kBadInput,
     {"rank 4", "outside"},
     [](Communicator& comm, bool bug) {
       return Distribute(comm, F32({8}),
                         OnLine(Shard{0}, {1, 2, 3, bug ? 4 : 0}))
           .status();
     }},
    {"StaleSplit",
     kBadInput,
     {"[\"loss\"]", "rank 0"},
     [](Communicator& comm, bool bug) {
       TC_ASSIGN_OR_RETURN(const Dispatched old, Dispatch(comm, F32({8})));
       TC_ASSIGN_OR_RETURN(const Dispatched now,
                           Dispatch(comm, Loss(F32({9}))));
       return Undispatch(comm, now.local, (bug ? old : now).split).status();
     }},
    {"MaxOfComplex",
     kBadInput,
     {"max"},
     [](Communicator& comm, bool bug) {
       return AllReduce(comm, *Tensor::Zeros(DType::kC64, {2}),
                        {.op = bug ? ReduceOp::kMax : ReduceOp::kSum})
           .status();
     }},
};

const Program kHangs[] = {
    {"CollectiveInsideIfRankZero",
     kHang,
     {"rank 0 waits for",
      "AllReduce #1 at sim/faulty_programs_test.cc:", "has returned"},
     [](Communicator& comm, bool bug) {
       return !bug || On(comm, 0) ? AllReduce(comm, 1).status()
                                  : absl::OkStatus();
     }},
    {"UnevenShards",
     kHang,
     {"AllReduce #4", "rank 3 has returned"},
     [](Communicator& comm, bool bug) {
       for (int step = bug && On(comm, 3); step < 4; ++step) {
         TC_RETURN_IF_ERROR(AllReduce(comm, F32({4})).status());
       }
       return absl::OkStatus();
     }},
    {"SendThatNobodyReceives",
     kHang,
     {"rank 0 waits for rank 1 in Send #1", "rank 1 has returned"},
     [](Communicator& comm, bool bug) {
       if (On(comm, 0)) return Send(comm, 1, 1);
       return On(comm, 1) && !bug ? Recv(comm, 0).status() : absl::OkStatus();
     }},
    {"RingOfSends",
     kHang,
     {"cycle of 4", "rank 3 waits for rank 0 in Send #1"},
     [](Communicator& comm, bool bug) {
       if (!bug) return SendRecv(comm, 1, Right(comm), Left(comm)).status();
       TC_RETURN_IF_ERROR(Send(comm, 1, Right(comm)));
       return Recv(comm, Left(comm)).status();
     }},
    {"PipelineWithNoFirstStage",
     kHang,
     {"cycle of 4", "rank 0 waits for rank 3 in Recv #1"},
     [](Communicator& comm, bool bug) {
       if (bug || !On(comm, 0)) {
         TC_RETURN_IF_ERROR(Recv(comm, Left(comm)).status());
       }
       return On(comm, 3) ? absl::OkStatus() : Send(comm, 1, Right(comm));
     }},
    {"BarrierBetweenSendAndRecv",
     kHang,
     {"deadlock", "rank 0 waits for rank 1 in Send #1",
      "rank 1 waits for rank 0 in Barrier #1"},
     [](Communicator& comm, bool bug) {
       if (On(comm, 0)) TC_RETURN_IF_ERROR(Send(comm, 1, 1));
       if (bug) TC_RETURN_IF_ERROR(Barrier(comm));
       if (On(comm, 1)) TC_RETURN_IF_ERROR(Recv(comm, 0).status());
       return Barrier(comm);
     }},
    {"WrongCommunicator",
     kHang,
     {"deadlock", "(communicator of ranks 2-3)"},
     [](Communicator& comm, bool bug) {
       TC_ASSIGN_OR_RETURN(Communicator pair, Subgroup(comm, comm.rank() / 2));
       TC_RETURN_IF_ERROR(
           AllReduce(bug && On(comm, 3) ? comm : pair, 1).status());
       return Barrier(comm);
     }},
    {"RowsAndColumnsInOppositeOrders",
     kHang,
     {"cycle of 4", "(communicator of ranks 0-1)",
      "(communicator of ranks 1, 3)"},
     [](Communicator& comm, bool bug) {
       TC_ASSIGN_OR_RETURN(Communicator row, Subgroup(comm, comm.rank() / 2));
       TC_ASSIGN_OR_RETURN(Communicator col, Subgroup(comm, comm.rank() % 2));
       if (bug && (On(comm, 1) || On(comm, 2))) std::swap(row, col);
       TC_RETURN_IF_ERROR(AllReduce(row, 1).status());
       return AllReduce(col, 1).status();
     }},
    {"GroupDestroyedEarly",
     kHang,
     {"rank 1 has destroyed that communicator"},
     [](Communicator& comm, bool bug) {
       TC_ASSIGN_OR_RETURN(auto group, Split(comm, 0));
       if (bug && On(comm, 1)) group.reset();
       if (group.has_value()) TC_RETURN_IF_ERROR(Barrier(*group));
       return Barrier(comm);
     }},
    {"SplitOnlyOnMembers",
     kHang,
     {"Split #1", "has returned"},
     [](Communicator& comm, bool bug) {
       if (comm.rank() < 2) return Split(comm, 0).status();
       return bug ? absl::OkStatus() : Split(comm, std::nullopt).status();
     }},
    {"SkippedPreparedRun",
     kHang,
     {"rank 2 has"},
     [](Communicator& comm, bool bug) {
       TC_ASSIGN_OR_RETURN(Prepared sync, PrepareAllReduce(comm, F32({8})));
       return bug && On(comm, 2) ? absl::OkStatus() : sync.Run();
     }},
    {"ErrorOnOneRank",
     absl::StatusCode::kNotFound,
     {"rank 2: no such shard"},
     [](Communicator& comm, bool bug) {
       if (bug && On(comm, 2)) return absl::NotFoundError("no such shard");
       return Barrier(comm);
     }},
    {"ExceptionOnOneRank",
     absl::StatusCode::kInternal,
     {"rank 3: an exception was thrown"},
     [](Communicator& comm, bool bug) {
       const std::vector<int> shards(comm.size() - bug, 1);
       return AllReduce(comm, shards.at(comm.rank())).status();
     }},
    {"CallAfterAbort",
     absl::StatusCode::kAborted,
     {"rank 1: ", "shutting down"},
     [](Communicator& comm, bool bug) {
       if (bug && On(comm, 1)) comm.Abort("shutting down");
       return Barrier(comm);
     }},
};

class ProgramTest : public testing::TestWithParam<Program> {};

TEST_P(ProgramTest, TheBugIsReportedAndItsTwinIsNot) {
  const Program& program = GetParam();
  for (std::optional<uint64_t> seed :
       {std::optional<uint64_t>(), {1}, {2}, {3}}) {
    const auto run = [&](bool bug) {
      return Simulate(
          kRanks, [&](Communicator& comm) { return program.run(comm, bug); },
          {.seed = seed});
    };
    EXPECT_TRUE(Reports(run(true), program.code, program.phrases));
    EXPECT_TRUE(IsOk(run(false)));
  }
}

INSTANTIATE_TEST_SUITE_P(Disagreement, ProgramTest,
                         testing::ValuesIn(kDisagreements),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(BadInput, ProgramTest, testing::ValuesIn(kBadInputs),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Hang, ProgramTest, testing::ValuesIn(kHangs),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace treecomm::internal
