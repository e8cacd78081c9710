#include "treecomm/core/ops/ulysses.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/head_split.h"
#include "treecomm/core/ops/internal/by_subtree.h"
#include "treecomm/core/ops/internal/redistributor.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/tensor/shape.h"
#include "treecomm/core/tree/structure_decoding.h"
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

BySubtree<bool> QueriesOf(const SeqToHeadsOptions& options) {
  BySubtree<bool> queries;
  for (const Path& path : options.queries) queries.emplace_back(path, true);
  return queries;
}

absl::StatusOr<Sharding> DealHeads(const HeadSplit& split, HeadCount count,
                                   const Mesh& line, Shape shape, int dim) {
  TC_ASSIGN_OR_RETURN(const auto ranges, split.Deal(count));
  // The planner gathers what it knows that all ranks get.
  if (std::ranges::count(ranges, std::vector{Interval{0, count.heads}}) ==
      line.size()) {
    return Sharding::Of(Layout::Replicated(line), shape);
  }
  return Sharding::Of(
      [&](int rank) { return absl::MakeConstSpan(ranges[rank]); },
      Fingerprint(), line, shape, dim);
}

absl::StatusOr<Redistribution> PlanToHeads(const Tree& tree,
                                           const SequenceSplit& split,
                                           const SeqToHeadsOptions& options,
                                           const Topology& topology) {
  TC_RETURN_IF_ERROR(CheckDims(tree, split, options.head_dim,
                               split.sizes()[topology.rank],
                               "the split gives this rank"));
  TC_ASSIGN_OR_RETURN(const std::vector<bool> is_query,
                      ByLeaf(tree, false, QueriesOf(options), "queries",
                             "values", /*may_lack=*/false));
  std::vector<HeadCount> counts;
  for (LeafRef ref : IndexOf(tree).tensors) {
    const Tensor& tensor = TensorAt(tree, ref);
    counts.push_back({tensor.shape()[Resolved(options.head_dim, tensor)],
                      is_query[ref.index]});
  }
  const HeadSplit heads(counts, topology.size, options.groups,
                        options.query_heads);
  const Mesh line({topology.size});
  ShardingPool pool;
  std::map<std::pair<Dims, bool>, absl::StatusOr<Sharding>> dealt;
  const auto task_of =
      [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
    const auto* tensor = tree.leaves()[leaf].get_if<Tensor>();
    if (tensor == nullptr) return std::nullopt;
    const int rows = Resolved(split.dim(), *tensor);
    const int dim = Resolved(options.head_dim, *tensor);
    TC_ASSIGN_OR_RETURN(const Dims shape,
                        Resized(*tensor, rows, split.length()));
    absl::StatusOr<Sharding>& dst = dealt[{shape, is_query[leaf]}];
    if (!dst.ok()) {
      dst = DealHeads(heads, {shape[dim], is_query[leaf]}, line, shape, dim);
    }
    TC_RETURN_IF_ERROR(dst.status());
    return BoxTask{tensor->dtype(), pool.Get(split, line, shape, rows), &*dst};
  };
  return Redistribution::Make(tree, task_of, topology);
}

struct SeqToHeadsOperation {
  absl::Status Propose(Proposal& proposal) {
    proposal.options.Add("the split", split.ToString());
    proposal.options.Add("head_dim", options.head_dim);
    proposal.options.Add("groups", groups);
    proposal.options.Add("queries", queries);
    proposal.options.Add("query_heads", query_heads);
    TC_RETURN_IF_ERROR(CheckSplit(split, call.size()));
    TC_RETURN_IF_ERROR(redistributor.ReadOwnTree());
    redistributor.RequireSameTensors(proposal, split.dim());
    const auto plan = [&] {
      return PlanToHeads(tree, split, options, call.topology());
    };
    return redistributor.SetPlanned(
        call.Cached<Redistribution>(
            redistributor.KeyOfOwnTree(proposal.options), plan),
        proposal);
  }
  absl::Status Bind(const Agreement&, Work&) { return redistributor.Bind(); }

  Call& call;
  const Tree& tree;
  const SequenceSplit& split;
  const SeqToHeadsOptions& options;
  const std::string groups =
      options.groups ? absl::StrCat(*options.groups) : "none";
  const std::string queries =
      options.queries.empty()
          ? "none"
          : DescribeSubtrees(QueriesOf(options), [](bool) { return "those"; });
  const std::string query_heads =
      options.query_heads ? absl::StrCat(*options.query_heads) : "none";
  Redistributor redistributor{call, tree, {options.out, options.copy}};
};

// `heads_of` gives each rank's count of heads, for each tensor in turn.
absl::StatusOr<Redistribution> PlanToRows(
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
  return Redistribution::Make(tree, task_of, topology);
}

struct HeadsToSeqOperation {
  absl::Status Propose(Proposal& proposal) {
    proposal.options.Add("the split", split.ToString());
    proposal.options.Add("head_dim", options.head_dim);
    proposal.options.Add("heads", heads_text);
    TC_RETURN_IF_ERROR(CheckSplit(split, call.size()));
    TC_RETURN_IF_ERROR(redistributor.ReadOwnTree());
    TC_RETURN_IF_ERROR(CheckDims(tree, split, options.head_dim, split.length(),
                                 "the split has"));
    if (!sends_counts) return ProposeKnownCounts(proposal);
    redistributor.RequireSameTensors(proposal, options.head_dim);
    redistributor.DeferOutCheck(proposal);
    for (LeafRef ref : IndexOf(tree).tensors) {
      const Tensor& tensor = TensorAt(tree, ref);
      own_counts.Varint(tensor.shape()[Resolved(options.head_dim, tensor)]);
    }
    proposal.slot.shapes = own_counts.bytes();
    return absl::OkStatus();
  }

  absl::Status ProposeKnownCounts(Proposal& proposal) {
    const std::vector<int64_t>& given = options.heads;
    if (!given.empty() && std::ssize(given) != call.size()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "heads has ", given.size(), " counts for ", call.size(), " ranks"));
    }
    redistributor.RequireSameTensors(
        proposal,
        given.empty() ? std::nullopt : std::optional(options.head_dim));
    const auto heads_of = [&](int64_t own) {
      return given.empty() ? std::vector(call.size(), own) : given;
    };
    const auto plan = [&] {
      return PlanToRows(tree, split, options.head_dim, heads_of,
                        call.topology());
    };
    return redistributor.SetPlanned(
        call.Cached<Redistribution>(
            redistributor.KeyOfOwnTree(proposal.options), plan),
        proposal);
  }

  absl::Status Bind(const Agreement& agreement, Work&) {
    if (!sends_counts) return redistributor.Bind();
    Fingerprint key = redistributor.KeyOfOwnTree(agreement.options());
    std::vector<ByteReader> readers;
    for (int rank = 0; rank < call.size(); ++rank) {
      const ByteSpan counts = agreement[rank].parts[Part::kShapes].bytes();
      key = Combine(key, FingerprintOf(counts));
      readers.emplace_back(counts);
    }
    TC_ASSIGN_OR_RETURN(const Redistribution* planned,
                        call.Cached<Redistribution>(
                            key, [&] { return PlanFromCounts(readers); }));
    return redistributor.Bind(*planned, tree);
  }

  // Every rank reads the same counts, so an error here is the same on all.
  absl::StatusOr<Redistribution> PlanFromCounts(
      std::vector<ByteReader>& readers) const {
    const auto heads_of = [&](int64_t) {
      std::vector<int64_t> heads;
      heads.reserve(readers.size());
      for (ByteReader& in : readers) {
        heads.push_back(static_cast<int64_t>(in.Varint()));
      }
      return heads;
    };
    TC_ASSIGN_OR_RETURN(
        Redistribution planned,
        PlanToRows(tree, split, options.head_dim, heads_of, call.topology()));
    for (const ByteReader& in : readers) {
      if (!in.done()) return call.Fatal(Malformed("count of heads"));
    }
    return planned;
  }

  Call& call;
  const Tree& tree;
  const SequenceSplit& split;
  const HeadsToSeqOptions& options;
  // Whether ranks tell each other how many heads each tensor has.
  const bool sends_counts = !call.unchecked() && options.heads.empty();
  const std::string heads_text =
      options.heads.empty() ? "none" : ShapeToString(options.heads);
  Redistributor redistributor{call, tree, {options.out, options.copy}};
  ByteWriter own_counts;
};

}  // namespace
}  // namespace internal

using internal::HeadsToSeqOperation;
using internal::Operation;
using internal::RunCollective;
using internal::SeqToHeadsOperation;

absl::StatusOr<Tree> SeqToHeads(Communicator& comm, const Tree& tree,
                                const SequenceSplit& split,
                                const SeqToHeadsOptions& options,
                                CallSite site) {
  return RunCollective<Tree, SeqToHeadsOperation>(
      comm, SpecOf(Operation::kSeqToHeads, options, site), tree, split,
      options);
}

absl::StatusOr<Prepared> PrepareSeqToHeads(Communicator& comm, const Tree& tree,
                                           const SequenceSplit& split,
                                           const SeqToHeadsOptions& options,
                                           CallSite site) {
  return RunCollective<Prepared, SeqToHeadsOperation>(
      comm, SpecOf(Operation::kSeqToHeads, options, site), tree, split,
      options);
}

absl::StatusOr<Tree> HeadsToSeq(Communicator& comm, const Tree& tree,
                                const SequenceSplit& split,
                                const HeadsToSeqOptions& options,
                                CallSite site) {
  return RunCollective<Tree, HeadsToSeqOperation>(
      comm, SpecOf(Operation::kHeadsToSeq, options, site), tree, split,
      options);
}

absl::StatusOr<Prepared> PrepareHeadsToSeq(Communicator& comm, const Tree& tree,
                                           const SequenceSplit& split,
                                           const HeadsToSeqOptions& options,
                                           CallSite site) {
  return RunCollective<Prepared, HeadsToSeqOperation>(
      comm, SpecOf(Operation::kHeadsToSeq, options, site), tree, split,
      options);
}

}  // namespace treecomm
