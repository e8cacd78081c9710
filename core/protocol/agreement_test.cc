// The agreement and the handshake on bare transports, with no operation.

#include "treecomm/core/protocol/agreement.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/protocol/handshake.h"
#include "treecomm/sim/launch.h"
#include "treecomm/sim/test_util.h"

namespace treecomm::internal {
namespace {

constexpr auto kMismatch = absl::StatusCode::kFailedPrecondition;

struct Rank {
  explicit Rank(BareRank& bare)
      : resources(std::move(bare.transport), bare.device, 4096, nullptr),
        state(resources.topology.size) {}

  int rank() const { return resources.topology.rank; }
  int64_t rounds() const { return resources.transport.stats().rounds; }

  CallContext NextCall(Operation operation = Operation::kBarrier) {
    CallContext call(resources, operation, CallMode::kChecked);
    call.info().sequence = ++state.sequence;
    return call;
  }

  absl::Status Agree(Proposal proposal = {},
                     Operation operation = Operation::kBarrier) {
    CallContext call = NextCall(operation);
    return Agreement(call, state, proposal).Reach();
  }

  RankResources resources;
  ProtocolState state;
};

// Returns what `step` did, which must be the same on all ranks, and must leave
// them in step.
absl::Status OnAllRanks(int ranks,
                        absl::FunctionRef<absl::Status(Rank&)> step) {
  std::vector<absl::Status> outcomes(ranks);
  EXPECT_TRUE(IsOk(Launch(ranks, [&](BareRank& bare) {
    Rank me(bare);
    outcomes[me.rank()] = step(me);
    return me.Agree();
  })));
  for (const absl::Status& outcome : outcomes) EXPECT_EQ(outcome, outcomes[0]);
  return outcomes[0];
}

TEST(AgreementTest, AllRanksReachOneConclusion) {
  for (int odd = 0; odd < 3; ++odd) {
    const std::string name = absl::StrCat("rank ", odd);
    EXPECT_TRUE(Reports(
        OnAllRanks(3,
                   [&](Rank& me) {
                     return me.Agree({}, me.rank() == odd ? Operation::kGather
                                                          : Operation::kReduce);
                   }),
        kMismatch, {"the operation", name + " called Gather"}));
    EXPECT_TRUE(Reports(OnAllRanks(3,
                                   [&](Rank& me) {
                                     if (me.rank() == odd)
                                       me.state.sequence += 5;
                                     return me.Agree();
                                   }),
                        kMismatch,
                        {"the number of calls", name + " has made 6"}));
    EXPECT_TRUE(Reports(OnAllRanks(3,
                                   [&](Rank& me) {
                                     Proposal proposal;
                                     proposal.options.Add(
                                         "root", me.rank() == odd ? 7 : 0);
                                     return me.Agree(proposal);
                                   }),
                        kMismatch, {"root", name + " has 7"}));
    EXPECT_TRUE(Reports(
        OnAllRanks(3,
                   [&](Rank& me) {
                     const Tree tree =
                         Tree::Dict({{"x", Tensor::Of(std::vector<float>(
                                               me.rank() == odd ? 2 : 1))}});
                     EncodedTree input;
                     Proposal proposal = {.status = input.Read(tree, {})};
                     proposal.RequireSameSchema(input);
                     return me.Agree(proposal);
                   }),
        kMismatch, {"[\"x\"]", name + " has f32[2]"}));
    EXPECT_TRUE(
        Reports(OnAllRanks(3,
                           [&](Rank& me) {
                             return me.Agree(
                                 {.status = me.rank() == odd
                                                ? absl::NotFoundError("no file")
                                                : absl::OkStatus()});
                           }),
                absl::StatusCode::kNotFound, {name + ": no file"}));
  }
}

TEST(AgreementTest, ALargeStructureCostsARoundOnce) {
  EXPECT_TRUE(IsOk(OnAllRanks(3, [](Rank& me) -> absl::Status {
    const auto key_of = [](int rank) {
      return std::string(30'000 + rank / 2, 'k');
    };
    const Tree tree = Tree::Dict({{key_of(me.rank()), me.rank()}});
    for (const int64_t rounds : {2, 1, 1}) {
      EncodedTree input;
      Proposal proposal = {.status = input.Read(tree, {})};
      proposal.SendTree(input);
      CallContext call = me.NextCall();
      Agreement agreement(call, me.state, proposal);
      const int64_t before = me.rounds();
      TC_RETURN_IF_ERROR(agreement.Reach());
      EXPECT_EQ(me.rounds() - before, rounds);
      for (int rank = 0; rank < 3; ++rank) {
        EXPECT_EQ(agreement.SchemaOf(rank)
                      .value()[key_of(rank)]
                      .as<int64_t>()
                      .value(),
                  rank);
      }
      EXPECT_EQ(me.state.schemas.size(), 2);
    }
    return absl::OkStatus();
  })));
}

TEST(AgreementTest, OutsCostARoundOnlyWhereRanksMustReport) {
  const Tree result = Tensor::Of<float>({1, 2});
  for (const OutCheck check :
       {OutCheck::kByFingerprint, OutCheck::kByEachRank}) {
    for (const bool fits : {true, false}) {
      const absl::Status status = OnAllRanks(2, [&](Rank& me) -> absl::Status {
        const Tree out = Tensor::Of(std::vector<float>(fits ? 2 : 3));
        Proposal proposal;
        if (me.rank() == 1) proposal.SetOuts({&out, 1}, check);
        CallContext call = me.NextCall();
        Agreement agreement(call, me.state, proposal);
        TC_RETURN_IF_ERROR(agreement.Reach());
        absl::Status checked = agreement.CheckOuts({&result, 1});
        EXPECT_EQ(me.rounds(),
                  fits && check == OutCheck::kByFingerprint ? 1 : 2);
        return checked;
      });
      EXPECT_TRUE(
          fits ? IsOk(status)
               : Reports(status, kMismatch, {"rank 1", "out has f32[3]"}));
    }
  }
}

// Rank 0 sends. Rank 1 receives into `out`, or else sends too.
absl::Status Shake(const Tree& tree, const Tree* out, bool both_send) {
  return OnAllRanks(2, [&](Rank& me) -> absl::Status {
    EncodedTree input;
    Handshake::Request request = {input.Read(tree, {}), {}, &input, {}, out};
    const bool sends = me.rank() == 0 || both_send;
    (sends ? request.dst : request.src) = 1 - me.rank();
    CallContext call(me.resources, sends ? Operation::kSend : Operation::kRecv,
                     CallMode::kChecked);
    Handshake handshake(call, me.state, request);
    TC_RETURN_IF_ERROR(handshake.Run());
    EXPECT_EQ(handshake.sends(), sends && handshake.error().ok());
    EXPECT_EQ(handshake.receives(), !sends && handshake.error().ok());
    if (handshake.receives()) {
      EXPECT_EQ(handshake.received().DecodeSchema().value().ToString(),
                tree.ToString());
    }
    return handshake.error();
  });
}

TEST(HandshakeTest, BothEndsReachOneConclusion) {
  const Tree small = Tensor::Of<float>({1});
  const Tree large =
      Tree::Dict({{std::string(2 * kPairSlotBytes, 'k'), small}});
  EXPECT_TRUE(IsOk(Shake(small, nullptr, false)));
  EXPECT_TRUE(IsOk(Shake(large, &large, false)));
  EXPECT_TRUE(Reports(Shake(large, &small, false), kMismatch,
                      {"rank 1", "out does not match"}));
  EXPECT_TRUE(
      Reports(Shake(small, nullptr, true), kMismatch, {"rank 1 called Send"}));
}

}  // namespace
}  // namespace treecomm::internal
