#include "treecomm/core/ops/ulysses.h"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/route_call.h"
#include "treecomm/core/tree/structure_codec.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

// Fails unless every tensor has `length` rows, and heads along another dim.
absl::Status CheckDims(const Tree& tree, const SequenceSplit& split,
                       int head_dim, int64_t length, std::string_view whose) {
  const auto check = [&](const Tensor& tensor) -> absl::Status {
    TC_ASSIGN_OR_RETURN(const int heads, ResolveDim(head_dim, tensor.ndim()));
    TC_ASSIGN_OR_RETURN(const int rows,
                        CheckLength(tensor, split.dim(), length, whose));
    if (rows != heads) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "head_dim ", head_dim, " is the split's dim in ", tensor.ToString()));
  };
  for (LeafRef ref : IndexOf(tree).tensors) {
    if (absl::Status status = check(TensorAt(tree, ref)); !status.ok()) {
      return Annotate("at " + NameOfLeaf(tree, ref.index), status);
    }
  }
  return absl::OkStatus();
}

// For a dim that CheckDims has accepted.
int Resolved(int dim, const Tensor& tensor) {
  return dim < 0 ? dim + tensor.ndim() : dim;
}

// Who gets which of a tensor's heads.
absl::StatusOr<Layout> DealHeads(int64_t heads, int64_t groups, int dim,
                                 const Mesh& line) {
  if (groups < 1 || heads % groups != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        heads, " heads cannot be dealt in ", groups, " equal groups"));
  }
  const int ranks = line.size();
  if (groups >= ranks) {
    Shard shard = {dim};
    for (int rank = 0; rank < ranks; ++rank) {
      shard.sizes.push_back(BalancedPart(groups, ranks, rank).size *
                            (heads / groups));
    }
    return Layout(line, {std::move(shard)});
  }
  if (ranks % groups != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(groups, " groups of heads are fewer than the ", ranks,
                     " ranks, and do not divide them"));
  }
  const Shard evenly = {dim, ShardRule::kBalanced};
  return Layout(Mesh({groups, ranks / groups}),
                {evenly, heads == groups ? Placement(Replicate()) : evenly});
}

absl::StatusOr<Route> PlanToHeads(const Tree& tree, const SequenceSplit& split,
                                  const SeqToHeadsOptions& options,
                                  const Topology& topology) {
  TC_RETURN_IF_ERROR(CheckDims(tree, split, options.head_dim,
                               split.sizes()[topology.rank],
                               "the split gives this rank"));
  int64_t fewest = std::numeric_limits<int64_t>::max();
  for (LeafRef ref : IndexOf(tree).tensors) {
    const Tensor& tensor = TensorAt(tree, ref);
    fewest =
        std::min(fewest, tensor.shape()[Resolved(options.head_dim, tensor)]);
  }
  const Mesh line({topology.size});
  ShardingPool pool;
  const auto task_of =
      [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
    const auto* tensor = tree.leaves()[leaf].get_if<Tensor>();
    if (tensor == nullptr) return std::nullopt;
    const int rows = Resolved(split.dim(), *tensor);
    const int heads = Resolved(options.head_dim, *tensor);
    TC_ASSIGN_OR_RETURN(const Dims shape,
                        Resized(*tensor, rows, split.length()));
    TC_ASSIGN_OR_RETURN(
        const Layout dealt,
        DealHeads(shape[heads], options.groups.value_or(fewest), heads, line));
    TC_ASSIGN_OR_RETURN(const Sharding* dst, pool.Get(dealt, shape));
    return BoxTask{tensor->dtype(), pool.Get(split, line, shape, rows), dst};
  };
  return Route::Make(tree, task_of, topology);
}

absl::StatusOr<Tree> RunSeqToHeads(Call& call, const Tree& tree,
                                   const SequenceSplit& split,
                                   const SeqToHeadsOptions& options) {
  RouteCall run(call, tree, {options.out, options.copy});
  const std::string groups =
      options.groups ? absl::StrCat(*options.groups) : "none";
  Terms& terms = run.proposal().terms;
  terms.Add("the split", split.ToString());
  terms.Add("head_dim", options.head_dim);
  terms.Add("groups", groups);
  const auto plan = [&]() -> absl::StatusOr<Route*> {
    TC_RETURN_IF_ERROR(CheckSplit(split, call.size()));
    TC_RETURN_IF_ERROR(run.ReadOwn());
    run.MatchTensors(split.dim());
    return call.context().Memo<Route>(run.KeyOfOwn("heads"), [&] {
      return PlanToHeads(tree, split, options, call.topology());
    });
  };
  return run.RunKnown(plan());
}

// `heads_of` gives each rank's count of heads, for each tensor in turn.
absl::StatusOr<Route> PlanToRows(
    const Tree& tree, const SequenceSplit& split, int head_dim,
    absl::FunctionRef<std::vector<int64_t>(int64_t own)> heads_of,
    const Topology& topology) {
  const Mesh line({topology.size});
  ShardingPool pool;
  const auto task_of =
      [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
    const auto* tensor = tree.leaves()[leaf].get_if<Tensor>();
    if (tensor == nullptr) return std::nullopt;
    const int dim = Resolved(head_dim, *tensor);
    std::vector<int64_t> heads = heads_of(tensor->shape()[dim]);
    TC_RETURN_IF_ERROR(CheckLength(*tensor, head_dim, heads[topology.rank],
                                   "`heads` gives this rank")
                           .status());
    const SequenceSplit all = SequenceSplit::FromSizes(heads);
    TC_RETURN_IF_ERROR(Annotate("heads", all.status()));
    TC_ASSIGN_OR_RETURN(const Dims shape, Resized(*tensor, dim, all.length()));
    const Layout held(line, {Shard{.dim = dim, .sizes = std::move(heads)}});
    TC_ASSIGN_OR_RETURN(const Sharding* src, pool.Get(held, shape));
    return BoxTask{
        tensor->dtype(), src,
        pool.Get(split, line, shape, Resolved(split.dim(), *tensor))};
  };
  return Route::Make(tree, task_of, topology);
}

class HeadsToSeqCall {
 public:
  HeadsToSeqCall(Call& call, const Tree& tree, const SequenceSplit& split,
                 const HeadsToSeqOptions& options)
      : call_(call),
        tree_(tree),
        split_(split),
        options_(options),
        run_(call, tree, {options.out, options.copy}) {}

  absl::StatusOr<Tree> Run() {
    const std::string heads =
        options_.heads.empty() ? "none" : ShapeToString(options_.heads);
    Terms& terms = run_.proposal().terms;
    terms.Add("the split", split_.ToString());
    terms.Add("head_dim", options_.head_dim);
    terms.Add("heads", heads);
    const bool known = call_.unchecked() || !options_.heads.empty();
    return known ? run_.RunKnown(KnownRoute()) : TellHeadsAndRun();
  }

 private:
  absl::Status CheckInput() {
    TC_RETURN_IF_ERROR(CheckSplit(split_, call_.size()));
    TC_RETURN_IF_ERROR(run_.ReadOwn());
    return CheckDims(tree_, split_, options_.head_dim, split_.length(),
                     "the split has");
  }

  absl::StatusOr<Route*> KnownRoute() {
    TC_RETURN_IF_ERROR(CheckInput());
    const std::vector<int64_t>& given = options_.heads;
    if (!given.empty() && std::ssize(given) != call_.size()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "heads has ", given.size(), " counts for ", call_.size(), " ranks"));
    }
    run_.MatchTensors(given.empty() ? std::nullopt
                                    : std::optional(options_.head_dim));
    return call_.context().Memo<Route>(run_.KeyOfOwn("rows"), [&] {
      const auto heads_of = [&](int64_t own) {
        return given.empty() ? std::vector(call_.size(), own) : given;
      };
      return PlanToRows(tree_, split_, options_.head_dim, heads_of,
                        call_.topology());
    });
  }

  absl::StatusOr<Tree> TellHeadsAndRun() {
    Proposal& proposal = run_.proposal();
    ByteWriter counts;
    proposal.verdict = CheckInput();
    if (proposal.verdict.ok()) {
      run_.MatchTensors(options_.head_dim);
      for (LeafRef ref : IndexOf(tree_).tensors) {
        const Tensor& tensor = TensorAt(tree_, ref);
        counts.Varint(tensor.shape()[Resolved(options_.head_dim, tensor)]);
      }
      proposal.statement.shapes = counts.bytes();
    }
    TC_RETURN_IF_ERROR(run_.Agree());

    Fingerprint key = run_.KeyOfOwn("rows of told heads");
    std::vector<ByteReader> readers;
    for (int rank = 0; rank < call_.size(); ++rank) {
      const ByteSpan told = run_.agreement()[rank].parts[Part::kShapes].bytes();
      key = Combine(key, FingerprintOf(told));
      readers.emplace_back(told);
    }
    TC_ASSIGN_OR_RETURN(const Route* route,
                        call_.context().Memo<Route>(
                            key, [&] { return PlanFromCounts(readers); }));
    return run_.RunLearned(*route, tree_);
  }

  // Every rank reads the same counts, so an error here is the same on all.
  absl::StatusOr<Route> PlanFromCounts(std::vector<ByteReader>& readers) const {
    const auto heads_of = [&](int64_t) {
      std::vector<int64_t> heads;
      heads.reserve(readers.size());
      for (ByteReader& in : readers) {
        heads.push_back(static_cast<int64_t>(in.Varint()));
      }
      return heads;
    };
    TC_ASSIGN_OR_RETURN(Route route,
                        PlanToRows(tree_, split_, options_.head_dim, heads_of,
                                   call_.topology()));
    for (const ByteReader& in : readers) {
      if (!in.done()) return call_.Fatal(Malformed("count of heads"));
    }
    return route;
  }

  Call& call_;
  const Tree& tree_;
  const SequenceSplit& split_;
  const HeadsToSeqOptions& options_;
  RouteCall run_;
};

}  // namespace
}  // namespace internal

using internal::Call;
using internal::HeadsToSeqCall;
using internal::Operation;

absl::StatusOr<Tree> SeqToHeads(Communicator& comm, const Tree& tree,
                                const SequenceSplit& split,
                                const SeqToHeadsOptions& options,
                                CallSite site) {
  return internal::RunCall(
      comm, {Operation::kSeqToHeads, options.timeout, site, options.check},
      [&](Call& call) {
        return internal::RunSeqToHeads(call, tree, split, options);
      });
}

absl::StatusOr<Prepared> PrepareSeqToHeads(Communicator& comm, const Tree& tree,
                                           const SequenceSplit& split,
                                           const SeqToHeadsOptions& options,
                                           CallSite site) {
  return internal::PrepareOneTreeCall(
      comm, {Operation::kSeqToHeads, options.timeout, site}, [&](Call& call) {
        return internal::RunSeqToHeads(call, tree, split, options);
      });
}

absl::StatusOr<Tree> HeadsToSeq(Communicator& comm, const Tree& tree,
                                const SequenceSplit& split,
                                const HeadsToSeqOptions& options,
                                CallSite site) {
  return internal::RunCall(
      comm, {Operation::kHeadsToSeq, options.timeout, site, options.check},
      [&](Call& call) {
        return HeadsToSeqCall(call, tree, split, options).Run();
      });
}

absl::StatusOr<Prepared> PrepareHeadsToSeq(Communicator& comm, const Tree& tree,
                                           const SequenceSplit& split,
                                           const HeadsToSeqOptions& options,
                                           CallSite site) {
  return internal::PrepareOneTreeCall(
      comm, {Operation::kHeadsToSeq, options.timeout, site}, [&](Call& call) {
        return HeadsToSeqCall(call, tree, split, options).Run();
      });
}

}  // namespace treecomm
