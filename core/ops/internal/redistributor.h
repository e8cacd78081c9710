// The steps that the sequence and layout operations share, on their way to a
// Redistribution. Some know it from their own input. Others work it out from
// what the agreement tells them.

#ifndef TREECOMM_CORE_OPS_INTERNAL_REDISTRIBUTOR_H_
#define TREECOMM_CORE_OPS_INTERNAL_REDISTRIBUTOR_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/layout/sequence_split.h"
#include "treecomm/core/ops/internal/redistribution.h"
#include "treecomm/core/ops/internal/sequence_dims.h"
#include "treecomm/core/protocol/agreement.h"
#include "treecomm/core/protocol/out_checks.h"

namespace treecomm::internal {

class Redistributor {
 public:
  Redistributor(Call& call, const Tree& tree, const ResultOptions& result)
      : call_(call), tree_(tree), result_(result) {}

  // Checks this rank's tree, whose plain values stay here, and its `out`.
  absl::Status ReadOwnTree();
  // The same where only the root has a tree, whose schema it sends to all.
  absl::Status SendSchemaFromRoot(int root, Proposal& proposal);

  // Requires the same keys, dtypes and shapes of all ranks' tensors, except
  // along `free_dim`, or each leaf's own of `free_dims`, which must last.
  void RequireSameTensors(Proposal& proposal, std::optional<int> free_dim = {},
                          const SequenceDims* free_dims = nullptr);

  // Cache keys. They cover the operation, its options, and the schema of the
  // tree that this rank read, or that `rank` sent.
  Fingerprint KeyOfOwnTree(const SharedOptions& options) const;
  Fingerprint KeyOfSentTree(const Agreement& agreement, int rank) const;

  // For a redistribution that is known before the agreement: checks the `out`
  // against its result, and keeps it for Bind.
  absl::Status SetPlanned(const absl::StatusOr<Redistribution*>& planned,
                          Proposal& proposal);
  absl::Status Bind() const { return planned_->Bind(call_, tree_, result_); }

  // For one that is known only afterwards. `own` stands for this rank's tree.
  void DeferOutCheck(Proposal& proposal) const {
    proposal.SetOuts(OneOrNone(result_.out), OutCheck::kByEachRank);
  }
  absl::Status Bind(const Redistribution& planned, const Tree& own) const {
    return planned.Bind(call_, own, result_);
  }

 private:
  Fingerprint Key(const SharedOptions& options, const Fingerprint& structure,
                  ByteSpan shapes) const;

  Call& call_;
  const Tree& tree_;
  ResultOptions result_;
  const Redistribution* planned_ = nullptr;
};

// Fails unless the split is valid, and has the communicator's ranks.
absl::Status CheckSplit(const SequenceSplit& split, int ranks);

// Resolves `dim`, and fails unless the tensor has `length` along it. `whose`
// says where that length comes from: "the split has".
absl::StatusOr<int> CheckLength(const Tensor& tensor, int dim, int64_t length,
                                std::string_view whose);

// The tensor's shape with another size along `dim`, unless that is too large.
absl::StatusOr<Dims> Resized(const Tensor& tensor, int dim, int64_t size);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_REDISTRIBUTOR_H_
