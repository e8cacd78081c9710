// Work and the executor on bare transports, with no operation.

#include "treecomm/core/exec/work.h"

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/core/tree/tree_access.h"
#include "treecomm/sim/launch.h"

namespace treecomm::internal {
namespace {

constexpr int64_t kStaging = 4096;

struct Rank {
  explicit Rank(BareRank& bare)
      : resources(std::move(bare.transport), bare.device, kStaging, nullptr) {}

  // Sends `tree` to the other rank, whose tree of that schema is the result.
  void PlanSwap(const Tree& tree) {
    const int peer = 1 - call.rank();
    const Pieces sent = work.Read(tree);
    const RoundSpan rounds = RoundsFor(2 * TotalBytes(sent), call.topology());
    PlanSend(sent, peer, rounds, call.topology(), work.plan());
    PlanRecv(work.Write(work.AddResult(SchemaOf(tree))), peer, rounds,
             call.topology(), work.plan());
  }
  void Run(Recording* recording = nullptr) {
    EXPECT_EQ(work.Run(call, executor, recording), absl::OkStatus());
  }
  HostMemoryStats memory() const {
    return GetHostMemoryStats(*resources.device).value();
  }

  RankResources resources;
  CallContext call{resources, Operation::kSendRecv, CallMode::kChecked};
  Executor executor;
  Work work;
};

void OnRanks(int ranks, absl::FunctionRef<void(Rank&)> body) {
  EXPECT_EQ(Launch(ranks,
                   [&](BareRank& bare) {
                     Rank me(bare);
                     body(me);
                     return absl::OkStatus();
                   }),
            absl::OkStatus());
}

// A square matrix of `first`, `first` + 1 and so on, in memory of its own.
Tensor Matrix(int64_t side, int first, bool strided) {
  std::vector<int32_t> numbers(side * side);
  for (int64_t i = 0; i < side * side; ++i) {
    numbers[strided ? i % side * side + i / side : i] =
        first + static_cast<int32_t>(i);
  }
  const Tensor matrix = Tensor::Of(numbers, {side, side}).value();
  return strided ? matrix.Transpose(0, 1).value() : matrix;
}

Tree Matrices(int first, bool strided) {
  return Tree::List({Matrix(3, first, strided), Matrix(0, first, strided),
                     Matrix(57, first, strided), Matrix(8, first, !strided)});
}

void ExpectElements(const Tree& actual, const Tree& expected) {
  for (LeafRef ref : IndexOf(expected).tensors) {
    EXPECT_TRUE(TensorAt(actual, ref).ToBytes() ==
                TensorAt(expected, ref).ToBytes())
        << "leaf " << ref.index;
  }
}

TEST(WorkTest, ElementsArriveThroughAnyStridesWithinTheStaging) {
  for (int strides = 0; strides < 4; ++strides) {
    OnRanks(2, [&](Rank& me) {
      const Tree input = Matrices(me.call.rank(), strides % 2 == 0);
      const Tree out = Matrices(-1, strides / 2 == 0);
      me.work.SetOuts({&out, 1});
      me.PlanSwap(input);
      ExpectElements(out, Matrices(-1, false));  // Nothing has run yet.
      me.Run();
      ExpectElements(out, Matrices(1 - me.call.rank(), false));
      EXPECT_LE(me.memory().peak_bytes_in_use, kStaging);
    });
  }
}

TEST(WorkTest, ContiguousTensorsAreNotStaged) {
  OnRanks(2, [](Rank& me) {
    const Tree input = Matrix(100, me.call.rank(), false);
    const Tree out = Matrix(100, -1, false);
    me.work.SetOuts({&out, 1});
    me.PlanSwap(input);
    me.Run();
    ExpectElements(out, Matrix(100, 1 - me.call.rank(), false));
    EXPECT_EQ(me.memory().peak_bytes_in_use, 0);
  });
}

TEST(WorkTest, AnInputThatIsItsOwnOutIsSetAsideFirst) {
  OnRanks(2, [](Rank& me) {
    const Tree tree = Matrices(me.call.rank(), false);
    me.work.SetOuts({&tree, 1});
    me.PlanSwap(*me.work.SetAside(me.call, tree, tree).value());
    me.Run();
    ExpectElements(tree, Matrices(1 - me.call.rank(), false));
  });
}

TEST(WorkTest, KeptWorkMovesNothingUntilItRunsAndOwnsItsMemory) {
  OnRanks(2, [](Rank& me) {
    Recording recording;
    std::weak_ptr<const void> input_memory;
    {
      const Tree input = Matrices(me.call.rank(), true);
      input_memory = input[2].as<Tensor>().value().owner();
      me.PlanSwap(input);
      me.Run(&recording);
    }
    const Tree result = me.work.results()[0];
    me.work.Clear();
    EXPECT_EQ(me.resources.transport.stats().rounds, 0);
    EXPECT_FALSE(input_memory.expired());
    for (int run = 0; run < 2; ++run) {
      EXPECT_EQ(recording.Run(me.call), absl::OkStatus());
      ExpectElements(result, Matrices(1 - me.call.rank(), false));
    }
    recording = {};
    EXPECT_TRUE(input_memory.expired());
  });
}

TEST(WorkTest, ALocalResultSharesOnlyWhatItMay) {
  OnRanks(1, [](Rank& me) {
    const Tree input = Tree::List({Matrix(4, 0, false), Matrix(4, 1, true)});
    for (const bool copy : {false, true}) {
      me.work.AddLocalResult(input, copy);
      me.Run();
      const Tree& result = me.work.results().back();
      ExpectElements(result, input);
      for (LeafRef ref : IndexOf(input).tensors) {
        EXPECT_TRUE(TensorAt(result, ref).is_contiguous());
        EXPECT_EQ(TensorAt(result, ref).data() == TensorAt(input, ref).data(),
                  !copy && ref.index == 0);
      }
    }
  });
}

}  // namespace
}  // namespace treecomm::internal
