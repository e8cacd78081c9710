// What the operations that end in a route have in common. A rank either knows
// its route before the agreement, or learns it there.

#ifndef TREECOMM_CORE_OPS_ROUTE_CALL_H_
#define TREECOMM_CORE_OPS_ROUTE_CALL_H_

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/ops/route.h"
#include "treecomm/core/runtime/agreement.h"
#include "treecomm/core/runtime/call.h"

namespace treecomm::internal {

class RouteCall {
 public:
  RouteCall(Call& call, const Tree& tree, const Delivery& delivery)
      : call_(call), tree_(tree), delivery_(delivery), agreement_(call) {}

  Proposal& proposal() { return proposal_; }
  const Agreement& agreement() const { return agreement_; }

  // Checks this rank's tree, whose plain values stay here, and its `out`.
  absl::Status ReadOwn();
  // The same where only the root has a tree, which it shows to all.
  absl::Status ShowFromRoot(int root);

  // Requires the same keys, dtypes and shapes of all ranks' tensors, except
  // along `free_dim`. Comes after ReadOwn.
  void MatchTensors(std::optional<int> free_dim = {});

  // For the memo of `what`: of the operation and its terms, and of the tree
  // that ReadOwn read, or of those that a rank showed.
  Fingerprint KeyOfOwn(std::string_view what) const;
  Fingerprint KeyOfShown(std::string_view what, int rank) const;

  // Agrees, and runs the route, or reports the verdict that it stands for.
  absl::StatusOr<Tree> RunKnown(const absl::StatusOr<Route*>& route);

  // In two steps. `own` stands for this rank's tree.
  absl::Status Agree();
  absl::StatusOr<Tree> RunLearned(const Route& route, const Tree& own);

 private:
  Fingerprint Key(std::string_view what, const Fingerprint& structure,
                  ByteSpan shapes) const;

  Call& call_;
  const Tree& tree_;
  const Delivery delivery_;
  Proposal proposal_;
  Agreement agreement_;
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

#endif  // TREECOMM_CORE_OPS_ROUTE_CALL_H_
