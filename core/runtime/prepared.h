// An operation that has agreed once, and is bound to its tensors.
//
//   absl::StatusOr<Prepared> sync =
//       PrepareAllReduce(comm, grads, {.out = &grads});
//   for (...) {
//     Backward();  // Writes the elements of `grads`.
//     absl::Status status = sync->Run();
//   }
//
// Preparing is a collective call that moves no tensor. Plain values travel
// then, and only then. A Prepared keeps its tensors, its staging memory and its
// communicator alive, and is used by the communicator's thread.

#ifndef TREECOMM_CORE_RUNTIME_PREPARED_H_
#define TREECOMM_CORE_RUNTIME_PREPARED_H_

#include <memory>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

namespace internal {
struct PreparedState;
}  // namespace internal

template <typename Result>
class Pending;

class Prepared {
 public:
  // For the operations.
  explicit Prepared(std::shared_ptr<internal::PreparedState> state);
  Prepared(Prepared&&) noexcept = default;
  Prepared& operator=(Prepared&&) noexcept = default;

  // Moves what the inputs now hold into the results: no metadata, no allocation
  // and on a GPU no host wait. All ranks must run the same Prepared at the same
  // point, which only the simulator checks.
  absl::Status Run(Timeout timeout = {}, CallSite site = {});

  // What each Run fills: the `out` tensors, or else ones allocated for it. An
  // operation that gives a tree per rank has that many; `result` is the first,
  // or null if there is none.
  absl::Span<const Tree> results() const;
  const Tree& result() const;

 private:
  friend Pending<absl::Status> Submit(Prepared&, Timeout, CallSite);

  // Shared only with runs that were submitted.
  std::shared_ptr<internal::PreparedState> state_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_RUNTIME_PREPARED_H_
