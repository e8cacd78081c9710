#include "treecomm/core/ops/split.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/layout_data.h"
#include "treecomm/core/runtime/agreement.h"
#include "treecomm/core/runtime/call.h"

namespace treecomm {
namespace internal {
namespace {

absl::StatusOr<std::optional<Communicator>> RunSplit(
    Call& call, std::optional<int64_t> color, int64_t key, Proposal& proposal) {
  ByteWriter choice;
  if (color) {
    choice.Fixed(*color);
    choice.Fixed(key);
  }
  proposal.statement.extra = choice.bytes();
  Agreement agreement(call);
  TC_RETURN_IF_ERROR(agreement.Reach(proposal));

  std::vector<std::pair<int64_t, int>> keyed;
  for (int rank = 0; rank < call.size() && color; ++rank) {
    ByteReader theirs(agreement[rank].parts[Part::kExtra].bytes());
    if (theirs.Fixed<int64_t>() == *color && theirs.ok()) {
      keyed.emplace_back(theirs.Fixed<int64_t>(), rank);
    }
  }
  std::sort(keyed.begin(), keyed.end());
  std::vector<int> members;
  members.reserve(keyed.size());
  for (const auto& entry : keyed) members.push_back(entry.second);

  call.link().Count({.rounds = 1, .messages = 1});
  TC_ASSIGN_OR_RETURN(
      std::unique_ptr<Transport> transport,
      call.Fatal(call.link().transport().Split(call.info(), members)));
  if (!color) return std::nullopt;
  return Communicator::Create(std::move(transport), call.context().device,
                              call.context().options);
}

absl::StatusOr<std::optional<Communicator>> RunSplitAlong(Call& call,
                                                          const Mesh& mesh,
                                                          int mesh_dim) {
  const absl::StatusOr<int> dim = ResolveDim(mesh_dim, mesh.ndim());
  const std::string name = CanonicalName(mesh);
  Proposal proposal;
  proposal.terms.Add("the mesh", name);
  proposal.terms.Add("the mesh dim", dim.value_or(0));
  proposal.match = mesh.data().fingerprint;
  proposal.verdict = CheckWithin(mesh, call.size());
  proposal.Require([&] { return dim.status(); });
  const std::optional<int> member = mesh.IndexOf(call.rank());
  if (!proposal.verdict.ok() || !member) {
    return RunSplit(call, std::nullopt, 0, proposal);
  }
  const int offset = OffsetAlong(mesh, {*dim}, *member);
  return RunSplit(call, *member - offset, offset, proposal);
}

}  // namespace
}  // namespace internal

absl::StatusOr<std::optional<Communicator>> Split(Communicator& comm,
                                                  std::optional<int64_t> color,
                                                  const SplitOptions& options,
                                                  CallSite site) {
  return internal::RunCall(
      comm, {internal::Operation::kSplit, options.timeout, site},
      [&](internal::Call& call) {
        internal::Proposal proposal;
        proposal.terms.Add("the mesh", "none");
        proposal.terms.Add("the mesh dim", 0);
        return internal::RunSplit(call, color, options.key, proposal);
      });
}

absl::StatusOr<std::optional<Communicator>> SplitAlong(
    Communicator& comm, const Mesh& mesh, int mesh_dim,
    const SplitAlongOptions& options, CallSite site) {
  return internal::RunCall(
      comm, {internal::Operation::kSplit, options.timeout, site},
      [&](internal::Call& call) {
        return internal::RunSplitAlong(call, mesh, mesh_dim);
      });
}

}  // namespace treecomm
