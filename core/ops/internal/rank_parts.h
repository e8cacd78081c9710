// The schemas that all ranks sent, matched by key. From their parts,
// placeholders and nulls it infers the dtype and global shape of each leaf.

#ifndef TREECOMM_CORE_OPS_INTERNAL_RANK_PARTS_H_
#define TREECOMM_CORE_OPS_INTERNAL_RANK_PARTS_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/layout/sharding.h"
#include "treecomm/core/protocol/agreement.h"
#include "treecomm/core/tree/align.h"

namespace treecomm::internal {

class RankParts {
 public:
  // Keys are in the order of `rank`. Fails alike on every rank.
  static absl::StatusOr<RankParts> Of(const Agreement& agreement, int rank,
                                      int ranks);

  // Its tree `r` is that of rank r.
  const Alignment& alignment() const { return alignment_; }

  // For each leaf, the tensor that best tells its dtype and number of dims, or
  // null if no rank has one.
  Schema Examples() const;

  // The spec of a whole leaf that is like `example`, or FailedPrecondition if
  // the ranks' parts fit none under `layout`.
  absl::StatusOr<Tensor> Infer(uint32_t leaf, const Tensor& example,
                               const Layout& layout, ShardingPool& pool) const;

 private:
  RankParts(std::vector<Tree> trees, Alignment alignment)
      : trees_(std::move(trees)), alignment_(std::move(alignment)) {}

  const Tensor* TensorOf(uint32_t leaf, int rank) const;

  std::vector<Tree> trees_;  // The alignment views its elements.
  Alignment alignment_;
};

// Fails unless `part`, which may be absent, is what `rank` should pass for a
// tensor of this dtype and sharding. The message has no subject: "has f32[3],
// but ...".
absl::Status CheckPart(const Leaf* part, DType dtype, const Sharding& sharding,
                       int rank);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_RANK_PARTS_H_
