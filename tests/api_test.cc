// Pins the public API by using it as a program would: every operation, and
// every option by name and in its order. A change that breaks this file breaks
// users. It also holds the snippets of the README and of docs/operations.md.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/backends/shm/shm_backend.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/simulator.h"

namespace user {
namespace {

using namespace treecomm;  // NOLINT(google-build-using-namespace)

using Floats = std::vector<float>;

constexpr Timeout kMinute = absl::Minutes(1);

template <typename T>
T Must(absl::StatusOr<T> result) {
  EXPECT_EQ(result.status(), absl::OkStatus());
  return std::move(result).value();
}

Floats Read(const Tree& tree) {
  return Must(Must(tree.as<Tensor>()).ToVector<float>());
}

Tree Matrix(const Floats& values, Shape shape) {
  return Must(Tensor::Of(values, shape));
}

// Runs it, and returns the elements of its first result.
Floats RunOnce(absl::StatusOr<Prepared> prepared) {
  Prepared ready = Must(std::move(prepared));
  EXPECT_TRUE(ready.Run(kMinute).ok());
  EXPECT_FALSE(ready.results().empty());
  return Read(ready.result());
}

void OnTwoRanks(void (*body)(Communicator& comm, float rank)) {
  EXPECT_EQ(Simulate(2,
                     [&](Communicator& comm) {
                       body(comm, static_cast<float>(comm.rank()));
                       return comm.status();
                     }),
            absl::OkStatus());
}

TEST(Api, Tensors) {
  float data[] = {0, 1, 2, 3, 4, 5};
  const int64_t strides[] = {1, 2};
  const Tensor view = Must(Tensor::Wrap(
      data, DType::kF32, {2, 3},
      {.strides = strides, .location = Location::Host(), .owner = nullptr}));
  EXPECT_EQ(view.ToString(), "f32[2,3]");
  EXPECT_EQ(view.dtype(), DTypeOf<float>());
  EXPECT_EQ(view.ndim(), 2);
  EXPECT_EQ(ShapeToString(view.shape()), "[2,3]");
  EXPECT_EQ(view.strides(), (Dims{1, 2}));
  EXPECT_EQ(view.num_bytes(), view.num_elements() * DTypeSize(view.dtype()));
  EXPECT_FALSE(view.is_contiguous() || view.is_read_only() || view.owner());
  EXPECT_EQ(view.data(), view.mutable_data());
  EXPECT_EQ(Read(Must(view.Slice(1, 0, 2, 2))), (Floats{0, 4, 1, 5}));
  const Tensor flat = Must(Must(view.Transpose(0, 1)).Reshape({6}));
  EXPECT_EQ(Must(flat.ToBytes()).size(), sizeof data);
  EXPECT_EQ(Must(FromDLPack(Must(ToDLPack(view)))).data(), data);
  EXPECT_EQ(Must(FromDLPack(Must(ToLegacyDLPack(view)))).data(), data);
  EXPECT_EQ(Must(Tensor::Spec(DType::kBF16, {})).location(),
            Location::Nowhere());
  EXPECT_EQ(Read(Must(Tensor::Zeros(DType::kF32, {1}))),
            Read(Tensor::Scalar(0.F)));
  EXPECT_FALSE(Tensor::Spec(DType::kU8, Dims(kMaxDims + 1, 1)).ok());
}

TEST(Api, Trees) {
  Tree batch = Tree::Dict({
      {"ids", Tensor::Of<int64_t>({3, 1, 4})},
      {"meta", Tree::Dict({{"step", 7}, {"tags", Tree::List({"a", "b"})}})},
  });
  absl::Status edited = batch.Set({"meta", "step"}, 8);
  absl::StatusOr<int64_t> step = batch["meta"]["step"].as<int64_t>();
  EXPECT_TRUE(edited.ok() && batch.status().ok());
  EXPECT_EQ(Must(step), 8);
  EXPECT_TRUE(batch.Erase({"meta", "tags"}).ok());
  EXPECT_EQ(batch.ToString(), R"({"ids": i64[3], "meta": {"step": 8}})");
  EXPECT_EQ(batch.kind(), NodeKind::kDict);
  EXPECT_EQ(batch.keys().size(), batch.size());
  EXPECT_TRUE(batch.contains("ids") && Tree().is_null());
  EXPECT_EQ(PathToString(batch.paths()[1]), R"(["meta"]["step"])");
  EXPECT_EQ(batch.At({"meta"}).leaves()[0].kind(), Leaf::Kind::kInt);
  EXPECT_EQ(*batch.WithLeaves({true, 0.5}).leaves()[1].get_if<double>(), 0.5);
  EXPECT_EQ(Tree::Tuple({Bytes{"b"}, Opaque{nullptr, "T"}}).WithTag("t").tag(),
            "t");
}

TEST(Api, BroadcastAndGathers) {
  OnTwoRanks([](Communicator& comm, float rank) {
    const Tree mine = Matrix({rank}, {1});
    const BroadcastOptions from_one = {.root = 1,
                                       .out = nullptr,
                                       .copy = true,
                                       .check = true,
                                       .timeout = kMinute};
    EXPECT_EQ(Read(Must(Broadcast(comm, mine, from_one))), Floats{1});
    EXPECT_EQ(RunOnce(PrepareBroadcast(comm, mine, from_one)), Floats{1});
    const GatherOptions gather = {.root = 0,
                                  .out = nullptr,
                                  .copy = true,
                                  .check = true,
                                  .timeout = kMinute};
    EXPECT_EQ(Read(Must(AllGather(comm, mine, gather))[1]), Floats{1});
    EXPECT_EQ(RunOnce(PrepareAllGather(comm, mine, gather)), Floats{0});
    EXPECT_EQ(Must(Gather(comm, mine, gather)).empty(), rank == 1);
    EXPECT_TRUE(Must(PrepareGather(comm, mine, gather)).Run().ok());
    const ConcatOptions concat = {
        .dim = 0, .out = nullptr, .copy = true, .timeout = kMinute};
    EXPECT_EQ(Read(Must(AllGatherConcat(comm, mine, concat))), (Floats{0, 1}));
    EXPECT_EQ(RunOnce(PrepareAllGatherConcat(comm, mine, concat)),
              (Floats{0, 1}));
  });
}

absl::Status SumThreeTimes(Communicator& comm, const Tree& grads) {
  absl::StatusOr<Prepared> sync =
      PrepareAllReduce(comm, grads, {.out = &grads});
  if (!sync.ok()) return sync.status();
  for (int step = 0; step < 3; ++step) {
    if (absl::Status status = sync->Run(); !status.ok()) return status;
  }
  return absl::OkStatus();
}

TEST(Api, Reductions) {
  OnTwoRanks([](Communicator& comm, float rank) {
    const Tree metrics = Tree::Dict({{"loss", 4 * rank}, {"tokens", 5}});
    const double examples = 1 + 2 * rank;
    absl::StatusOr<Tree> mean =
        AllReduce(comm, metrics,
                  {.op = ReduceOp::kMean,
                   .subtree_ops = {{{"tokens"}, ReduceOp::kSum}},
                   .weight = examples,
                   .missing = Missing::kSkip});
    EXPECT_EQ(Must(mean).ToString(), R"({"loss": 3.0, "tokens": 10})");
    const Tree grads = Matrix({1}, {1});
    EXPECT_TRUE(SumThreeTimes(comm, grads).ok());
    EXPECT_EQ(Read(grads), Floats{8});
    const ReduceOptions to_one = {.op = ReduceOp::kMax,
                                  .missing = Missing::kError,
                                  .summation = Summation::kDeterministic,
                                  .root = 1,
                                  .out = nullptr,
                                  .check = false,
                                  .timeout = kMinute};
    EXPECT_EQ(Must(Reduce(comm, grads, to_one)).is_null(), rank == 0);
    EXPECT_TRUE(Must(PrepareReduce(comm, grads, to_one)).Run().ok());
  });
}

TEST(Api, Pairs) {
  OnTwoRanks([](Communicator& comm, float rank) {
    const int other = 1 - comm.rank();
    const Tree mine = Matrix({rank}, {1});
    const RecvOptions recv = {.out = nullptr, .copy = true, .timeout = kMinute};
    EXPECT_EQ(Read(Must(SendRecv(comm, mine, other, other, recv))),
              Floats{1 - rank});
    EXPECT_EQ(RunOnce(PrepareSendRecv(comm, mine, other, other, recv)),
              Floats{1 - rank});
    if (rank == 0) {
      EXPECT_TRUE(Send(comm, "hello", 1, {.timeout = kMinute}).ok());
    } else {
      EXPECT_EQ(Must(Must(Recv(comm, 0, recv)).as<std::string>()), "hello");
    }
    EXPECT_NE(comm.History().find(absl::StrCat("Run #1 with rank ", other)),
              std::string::npos);
    const AllToAllOptions each = {
        .out = nullptr, .copy = true, .timeout = kMinute};
    EXPECT_EQ(Read(Must(AllToAll(comm, {mine, mine}, each))[1]), Floats{1});
    EXPECT_EQ(RunOnce(PrepareAllToAll(comm, {mine, mine}, each)), Floats{0});
  });
}

TEST(Api, Sequences) {
  OnTwoRanks([](Communicator& comm, float rank) {
    const Tree whole = Matrix({0, 1, 2, 3}, {2, 2});
    const Floats row = {2 * rank, 2 * rank + 1};
    const DispatchOptions dispatch = {.dim = 0,
                                      .order = SequenceOrder::kBalanced,
                                      .split = std::nullopt,
                                      .root = 0,
                                      .out = nullptr,
                                      .copy = true,
                                      .check = true,
                                      .timeout = kMinute};
    const auto [local, split] = Must(Dispatch(comm, whole, dispatch));
    EXPECT_TRUE(split == SequenceSplit::FromSizes(split.sizes(), split.dim()));
    EXPECT_TRUE(split ==
                SequenceSplit::Balanced(split.length(), split.ranks()));
    EXPECT_TRUE(SequenceSplit::Zigzag(4, 2).RangesOf(0)[1] ==
                (Interval{.start = 3, .size = 1}));
    EXPECT_EQ(Read(Must(Scatter(comm, whole, dispatch)).local), row);
    EXPECT_EQ(RunOnce(PrepareScatter(comm, whole, dispatch)), row);
    const UndispatchOptions join = {
        .out = nullptr, .copy = true, .check = false, .timeout = kMinute};
    EXPECT_EQ(Read(Must(Undispatch(comm, local, split, join))), Read(whole));
    EXPECT_EQ(RunOnce(PrepareUndispatch(comm, local, split, join)),
              Read(whole));

    const SeqToHeadsOptions there = {.head_dim = 1,
                                     .groups = 2,
                                     .out = nullptr,
                                     .copy = true,
                                     .check = false,
                                     .timeout = kMinute};
    const Tree heads = Must(SeqToHeads(comm, local, split, there));
    EXPECT_EQ(RunOnce(PrepareSeqToHeads(comm, local, split, there)),
              (Floats{rank, rank + 2}));
    const HeadsToSeqOptions back = {.head_dim = 1,
                                    .heads = {1, 1},
                                    .out = nullptr,
                                    .copy = true,
                                    .check = false,
                                    .timeout = kMinute};
    EXPECT_EQ(Read(Must(HeadsToSeq(comm, heads, split, back))), row);
    EXPECT_EQ(RunOnce(PrepareHeadsToSeq(comm, heads, split, back)), row);
  });
}

TEST(Api, Layouts) {
  const Mesh mesh({2, 2}, {3, 2, 1, 0}, {"dp", "tp"});
  EXPECT_EQ(Must(mesh.DimOf(mesh.names()[1])), 1);
  EXPECT_EQ(mesh.CoordinatesOf(1), (Dims{1, 0}));
  EXPECT_TRUE(mesh.contains(0) && mesh.IndexOf(0) == mesh.size() - 1);
  EXPECT_TRUE(mesh.SubMesh({"tp"}, 0) ==
              mesh.SubMeshOfDims({mesh.ndim() - 1}, 1));
  const Shard shard = {.dim = 0, .rule = ShardRule::kBalanced, .sizes = {}};
  const Layout layout(mesh, {shard, shard}, ShardOrder{{0, {1, 0}}});
  EXPECT_TRUE(layout == Layout(layout.mesh(), {layout.placements()[0], shard},
                               layout.shard_order()));
  EXPECT_TRUE(Must(layout.BoxOf({4}, 2)) == (Box{.offset = {2}, .shape = {1}}));
  EXPECT_FALSE(Layout(mesh, {Replicate{}, Partial{.op = ReduceOp::kProd}})
                   .status()
                   .ok());
}

TEST(Api, Resharding) {
  OnTwoRanks([](Communicator& comm, float rank) {
    const Mesh line({2});
    const Layout rows(line, {Shard{0}});
    Layout columns(line, {Shard{1}});
    const Tree whole = Matrix({0, 1, 2, 3}, {2, 2});
    const Floats column = {rank, rank + 2};
    const Tree mine = Must(Distribute(
        comm, whole, rows,
        {.root = 0, .out = nullptr, .copy = true, .timeout = kMinute}));
    const ReshardOptions declared = {.global = &whole,
                                     .out = nullptr,
                                     .copy = true,
                                     .check = false,
                                     .timeout = kMinute};
    const Layouts by_rule([&](const Path&, DType, int) { return columns; });
    EXPECT_EQ(Read(Must(Reshard(comm, mine, rows, by_rule, declared))), column);
    EXPECT_EQ(RunOnce(PrepareReshard(comm, mine, rows, columns, declared)),
              column);
    const CollectOptions collect = {.root = std::nullopt,
                                    .global = nullptr,
                                    .out = nullptr,
                                    .copy = true,
                                    .timeout = kMinute};
    EXPECT_EQ(Read(Must(Collect(comm, mine, rows, collect))), Read(whole));

    const ShardedOperator first = {
        .output_schema = whole,
        .output_layout = columns,
        .wanted = [](const Layout& output) { return Layouts::List({output}); },
        .local = [](const Tree& args) { return args[0]; }};
    EXPECT_EQ(Read(Must(CallSharded(
                  comm, Tree::List({mine}), Layouts::Dict({{0, rows}}), first,
                  {.global = nullptr, .check = true, .timeout = kMinute}))),
              column);
    EXPECT_EQ(Must(SplitAlong(comm, line, 0, {.timeout = kMinute}))->size(), 2);
  });
}

TEST(Api, Communicators) {
  const auto trace = std::make_shared<Trace>();
  const auto body = [](Communicator& comm) {
    comm.set_timeout(comm.options().timeout);
    const Stats before = comm.stats();
    EXPECT_TRUE(Barrier(comm, {.timeout = kMinute}).ok());
    const auto [rounds, messages, sent, received, control] =
        comm.stats() - before;
    EXPECT_TRUE(rounds == 1 && messages == 1 && sent + received == 0 &&
                control > 0);
    const Tree there = Must(ToDevice(comm, Matrix({2}, {1})));
    EXPECT_EQ(Read(Must(ToHost(comm, there, {.timeout = kMinute}))), Floats{2});
    EXPECT_TRUE(comm.backend() == "sim" && comm.location().is_host());
    comm.device().ReleaseUnusedMemory();
    EXPECT_EQ(GetHostMemoryStats(*CreateHostDevice({.max_idle_bytes = 0}))
                  ->idle_bytes,
              0);
    std::optional<Communicator> alone =
        Must(Split(comm, comm.rank(), {.key = 0, .timeout = kMinute}));
    alone->Abort("done");
    EXPECT_TRUE(absl::IsAborted(alone->status()));
    EXPECT_NE(comm.History().find("Barrier #1"), std::string::npos);
    return comm.Synchronize(kMinute);
  };
  SimReport report;
  EXPECT_TRUE(SimulateSeeds(2, 2, body,
                            {.communicator = {.timeout = absl::Minutes(1),
                                              .staging_bytes = 4096,
                                              .trace = trace},
                             .audit = true,
                             .traits = {},
                             .spin = false,
                             .thread_grace = {},
                             .seed = 1,
                             .cost_model = CostModel::H100(),
                             .faults = {{.kind = Fault::Kind::kDelay,
                                         .rank = 0,
                                         .at = 0,
                                         .delay = absl::Seconds(1)}},
                             .fault_rate = 0,
                             .report = &report})
                  .ok());
  EXPECT_GE(report.modelled_time, absl::Seconds(1));
  EXPECT_NE(trace->ToJson().find("Barrier"), std::string::npos);
}

absl::Status MeetOnAnyBackend() {
  absl::StatusOr<std::unique_ptr<treecomm::World>> world =
      treecomm::OpenWorld();
  if (!world.ok()) return world.status();
  return (*world)->Run(
      [](treecomm::Communicator& comm) { return treecomm::Barrier(comm); });
}

TEST(Api, World) { EXPECT_EQ(MeetOnAnyBackend(), absl::OkStatus()); }

TEST(Api, AnErrorNamesTheLeafAndTheRanks) {
  const absl::Status status = Simulate(4, [](Communicator& comm) {
    Tree loss = Tree::Dict({{"main", Tensor::Scalar(1.F)}});
    if (comm.rank() < 3) loss.Set({"aux"}, Tensor::Scalar(1.F)).IgnoreError();
    EXPECT_EQ(AllReduce(comm, Tree::Dict({{"loss", loss}})).status().message(),
              R"(AllReduce #1: ranks disagree at ["loss"]["aux"]: ranks 0-2 )"
              "have f32[], rank 3 has no such key");
    return Barrier(comm);
  });
  EXPECT_EQ(status, absl::OkStatus());
}

TEST(Api, AsynchronousCalls) {
  const absl::Status status = Simulate(2, [](Communicator& comm) {
    absl::StatusOr<Communicator> second =
        treecomm::Duplicate(comm, treecomm::DuplicateOptions{.timeout = {}});
    if (!second.ok()) return second.status();
    const Tree grads = Tensor::Scalar(1.F + static_cast<float>(comm.rank()));
    const treecomm::Pending<absl::StatusOr<Tree>> pending = treecomm::Submit(
        *second, [grads](Communicator& own) { return AllReduce(own, grads); });
    absl::StatusOr<treecomm::Prepared> sum = PrepareAllReduce(comm, grads);
    if (!sum.ok()) return sum.status();
    EXPECT_EQ(treecomm::Submit(*sum, absl::Minutes(1)).Wait(),
              absl::OkStatus());
    EXPECT_EQ(pending.Wait().value().as<Tensor>().value().ToBytes(),
              Tensor::Scalar(3.F).ToBytes());
    EXPECT_TRUE(pending.IsDone());
    return absl::OkStatus();
  });
  EXPECT_EQ(status, absl::OkStatus());
}

absl::StatusOr<Tree> SumWhileComputing(Communicator& comm, const Tree& grads) {
  using treecomm::Pending;
  const Pending<absl::StatusOr<Tree>> pending = Submit(
      comm, [grads](Communicator& own) { return AllReduce(own, grads); });
  // Compute here.
  const absl::StatusOr<Tree>& sum = pending.Wait();
  return sum;
}

TEST(Api, AResultOutlivesItsPending) {
  OnTwoRanks([](Communicator& comm, float rank) {
    EXPECT_EQ(Read(Must(SumWhileComputing(comm, Matrix({rank + 1}, {1})))),
              Floats{3});
  });
}

TEST(Api, PreparedResultsAwayFromTheRoot) {
  OnTwoRanks([](Communicator& comm, float rank) {
    const Tree mine = Matrix({rank}, {1});
    const auto sum = Must(PrepareReduce(comm, mine));
    ASSERT_EQ(sum.results().size(), 1);
    EXPECT_EQ(sum.results()[0].is_null(), rank != 0);
    EXPECT_EQ(Must(PrepareGather(comm, mine)).results().size(),
              rank == 0 ? 2 : 0);
  });
}

TEST(Api, BuildingAndWalkingATree) {
  treecomm::TreeBuilder builder(/*expected_leaves=*/2);
  builder.Open(treecomm::NodeKind::kDict, "Metrics");
  builder.SetKey("loss");
  builder.Add(0.5);
  builder.SetKey(7);
  builder.Add("seven");
  builder.Close();
  EXPECT_FALSE(builder.past_limit());
  const Tree tree = std::move(builder).Finish();
  EXPECT_EQ(tree.ToString(), R"({"loss": 0.5, 7: "seven"})");

  const treecomm::TreeNode root(tree);
  EXPECT_EQ(root.kind(), treecomm::NodeKind::kDict);
  EXPECT_EQ(root.tag(), "Metrics");
  ASSERT_EQ(root.size(), 2);
  const treecomm::TreeNode second = root.first_child().next_sibling();
  EXPECT_EQ(second.key(), treecomm::Key(7));
  EXPECT_EQ(second.leaf_index(), 1);

  const absl::Status why = absl::InvalidArgumentError("no such leaf type");
  EXPECT_EQ(Tree::Invalid(why).status(), why);
  EXPECT_EQ(treecomm::Layout::Invalid(why).status(), why);
}

TEST(Api, SharedMemory) {
  const std::string job = "alone";
  const absl::StatusOr<treecomm::Communicator> comm =
      treecomm::CreateShmCommunicator(job, 0, 1, {.timeout = absl::Seconds(9)});
  if (absl::IsUnavailable(comm.status())) GTEST_SKIP() << comm.status();
  EXPECT_EQ(comm->backend(), "shm");
  EXPECT_EQ(comm->neighbours(), std::vector<int>());
  const std::unique_ptr<treecomm::Transport> transport =
      treecomm::CreateShmTransport(job, 0, 1, absl::Seconds(9)).value();
  EXPECT_EQ(transport->nodes(), std::vector<int>{0});
  EXPECT_TRUE(transport->traits().takes_scattered);
  EXPECT_FALSE(transport->traits().can_average);
  // No launcher has started this test, or else a zero timeout is refused.
  EXPECT_FALSE(treecomm::CreateShmTransport(absl::ZeroDuration()).ok());
  EXPECT_FALSE(treecomm::CreateShmCommunicator({.timeout = {}}).ok());
}

TEST(Api, SharedMemoryNeedsALauncher) {
  absl::StatusOr<treecomm::Communicator> comm =
      treecomm::CreateShmCommunicator();
  EXPECT_FALSE(comm.ok());
}

TEST(Api, ATransferUnpacksIntoSixNames) {
  treecomm::Transfer transfer = {.peer = 2, .bytes = 8};
  auto& [kind, dtype, peer, bytes, src, dst] = transfer;
  peer = 3;
  EXPECT_EQ(transfer.peer + bytes, 11);
  EXPECT_TRUE(transfer.scattered == nullptr && !transfer.averages);
}

TEST(Api, AnyOrderAndTheTraitsOfNccl) {
  treecomm::SimTraits traits = treecomm::SimTraits::Nccl();
  traits.ranks_per_node = 2;
  EXPECT_TRUE(traits.has_reduce_scatter && traits.wants_few_transfers &&
              traits.reduces_by_levels);
  const auto run = [](treecomm::Communicator& comm) {
    EXPECT_EQ(comm.neighbours(), std::vector<int>{comm.rank() ^ 1});
    const treecomm::Mesh line({4});
    const treecomm::Tree ones = treecomm::Tensor::Of<float>({1, 1, 1, 1});
    const absl::StatusOr<treecomm::Tree> part = treecomm::Reshard(
        comm, ones, treecomm::Layout(line, {treecomm::Partial{}}),
        treecomm::Layout(line, {treecomm::Shard{0}}),
        {.summation = treecomm::Summation::kAnyOrder});
    EXPECT_EQ(part->as<treecomm::Tensor>()->ToBytes(),
              treecomm::Tensor::Of<float>({4}).ToBytes());
    return part.status();
  };
  EXPECT_TRUE(
      treecomm::Simulate(4, run,
                         {.traits = traits,
                          .cost_model = treecomm::CostModel::H100().OnStream()})
          .ok());
}

TEST(ApiTest, RowsAndWeightsForSubtrees) {
  using treecomm::Lists;
  using treecomm::Tree;
  EXPECT_FALSE(treecomm::HasArithmetic(treecomm::DType::kF8E8M0FNU));
  const auto run = [](treecomm::Communicator& comm) {
    const Tree words = Tree::List({"a", "b", "c"});
    const absl::StatusOr<treecomm::Dispatched> part =
        treecomm::Dispatch(comm, words,
                           {.order = treecomm::SequenceOrder::kInterleaved,
                            .lists = Lists::kRows});
    EXPECT_EQ(part->split, treecomm::SequenceSplit::Interleaved(3, 2));
    EXPECT_EQ(treecomm::Undispatch(comm, part->local, part->split,
                                   {.lists = Lists::kRows})
                  ->ToString(),
              words.ToString());
    EXPECT_EQ(
        treecomm::AllGatherConcat(comm, part->local,
                                  {.lists = Lists::kRows,
                                   .order = treecomm::ConcatOrder::kInterleaved,
                                   .length = 2,
                                   .pad = 0})
            ->ToString(),
        R"(["a", "b"])");
    const absl::StatusOr<Tree> mean = treecomm::AllReduce(
        comm, Tree::Dict({{"x", 4 * comm.rank()}}),
        {.op = treecomm::ReduceOp::kMean,
         .subtree_weights = {{{"x"}, 1.0 + 2 * comm.rank()}}});
    EXPECT_EQ(*(*mean)["x"].as<double>(), 3);
    return mean.status();
  };
  EXPECT_TRUE(treecomm::Simulate(2, run).ok());
}

TEST(Api, Transfer) {
  const auto run = [](Communicator& comm) {
    const treecomm::Tensor wide = treecomm::Tensor::Of<double>({1, 2});
    const treecomm::Tensor narrow = treecomm::Tensor::Of<float>({0});
    treecomm::Parts have;
    if (comm.rank() == 0) have = Tree::Dict({{"w", wide}});
    treecomm::Parts want;
    want.Add({"w"}, narrow, {comm.rank()}, {2});
    int64_t left = -1;
    const treecomm::TransferOptions options = {
        .cast = true,
        .unused = treecomm::Unused::kError,
        .fills = Tree(narrow),
        .progress = [&](int64_t done, int64_t total) {
          left = total - done;
          return absl::OkStatus();
        }};
    EXPECT_TRUE(treecomm::TransferParts(comm, have, want, options).ok());
    EXPECT_EQ(narrow.ToVector<float>()->at(0), 1 + comm.rank());
    EXPECT_EQ(left, 0);
    return treecomm::PrepareTransfer(comm, have, want, options)->Run();
  };
  EXPECT_TRUE(treecomm::Simulate(2, run).ok());
}

TEST(Api, DocumentsDimsAndQueries) {
  const auto run = [](Communicator& comm) {
    const treecomm::Tensor x =
        *treecomm::Tensor::Zeros(treecomm::DType::kF32, {1, 4});
    const treecomm::SubtreeDims dims = {{{"x"}, 1}, {{"whole"}, std::nullopt}};
    const absl::StatusOr<treecomm::Dispatched> part =
        treecomm::Dispatch(comm, Tree::Dict({{"x", x}, {"whole", x}}),
                           {.subtree_dims = dims, .documents = {0, 2, 4}});
    EXPECT_EQ(part->split, treecomm::SequenceSplit::OfDocuments(
                               {0, 2, 4}, treecomm::SequenceOrder::kBalanced, 2)
                               .Along(1));
    EXPECT_EQ(
        treecomm::SeqToHeads(
            comm, part->local["x"], part->split,
            {.head_dim = 0, .queries = {treecomm::Path()}, .query_heads = 1})
            ->ToString(),
        comm.rank() == 0 ? "f32[1,4]" : "f32[0,4]");
    return treecomm::Undispatch(comm, part->local, part->split,
                                {.subtree_dims = dims})
        .status();
  };
  EXPECT_TRUE(treecomm::Simulate(2, run).ok());
}

}  // namespace
}  // namespace user
