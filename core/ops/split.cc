#include "treecomm/core/ops/split.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/mesh_data.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/tensor/shape.h"

namespace treecomm {
namespace internal {
namespace {

// Split, SplitAlong and Duplicate.
struct SplitOperation {
  absl::Status Propose(Proposal& proposal) {
    int dim = 0;
    if (mesh != nullptr) {
      TC_RETURN_IF_ERROR(CheckWithin(*mesh, call.size()));
      TC_ASSIGN_OR_RETURN(dim, ResolveDim(mesh_dim, mesh->ndim()));
      mesh_name = CanonicalName(*mesh);
      proposal.match = mesh->data().fingerprint;
      if (const std::optional<int> member = mesh->IndexOf(call.rank())) {
        key = OffsetAlong(*mesh, {dim}, *member);
        color = *member - key;
      }
    }
    proposal.options.Add("the mesh", mesh_name);
    proposal.options.Add("the mesh dim", dim);
    if (color) {
      choice.Fixed(*color);
      choice.Fixed(key);
    }
    proposal.slot.extra = choice.bytes();
    return absl::OkStatus();
  }

  absl::Status Bind(const Agreement& agreement, Work&) {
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

    TC_ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport,
                        call.transport().Split(call.info(), members));
    if (!color) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(made,
                        Communicator::Create(std::move(transport),
                                             call.state().resources.device,
                                             call.state().options));
    return absl::OkStatus();
  }

  Call& call;
  std::optional<Communicator>& made;
  std::optional<int64_t> color;
  int64_t key;
  const Mesh* mesh;  // If set, it decides the colour and the key.
  int mesh_dim;
  std::string mesh_name = "none";
  ByteWriter choice;
};

absl::StatusOr<std::optional<Communicator>> RunSplit(
    Communicator& comm, const CallSpec& spec, std::optional<int64_t> color,
    int64_t key, const Mesh* mesh = nullptr, int mesh_dim = 0) {
  std::optional<Communicator> made;
  TC_RETURN_IF_ERROR(RunCollective<Tree, SplitOperation>(
                         comm, spec, made, color, key, mesh, mesh_dim)
                         .status());
  return made;
}

}  // namespace
}  // namespace internal

using internal::Operation;
using internal::RunSplit;

absl::StatusOr<std::optional<Communicator>> Split(Communicator& comm,
                                                  std::optional<int64_t> color,
                                                  const SplitOptions& options,
                                                  CallSite site) {
  return RunSplit(comm, SpecOf(Operation::kSplit, options, site), color,
                  options.key);
}

absl::StatusOr<std::optional<Communicator>> SplitAlong(
    Communicator& comm, const Mesh& mesh, int mesh_dim,
    const SplitAlongOptions& options, CallSite site) {
  return RunSplit(comm, SpecOf(Operation::kSplit, options, site), std::nullopt,
                  0, &mesh, mesh_dim);
}

absl::StatusOr<Communicator> Duplicate(Communicator& comm,
                                       const DuplicateOptions& options,
                                       CallSite site) {
  TC_ASSIGN_OR_RETURN(
      std::optional<Communicator> made,
      RunSplit(comm, SpecOf(Operation::kDuplicate, options, site), 0, 0));
  return std::move(made).value();
}

}  // namespace treecomm
