// Trees of made-up values that any rank can work out for itself.
//
//   Tree spec = Tree::Dict({{"w", Spec(DType::kF32, {4, 4})}});
//   TC_ASSIGN_OR_RETURN(Tree mine, RandomBits(spec, comm.rank()));

#ifndef TREECOMM_BENCH_WORKLOADS_VALUES_H_
#define TREECOMM_BENCH_WORKLOADS_VALUES_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/treecomm.h"

namespace treecomm::bench {

// A tensor with no elements. An impossible one gives an invalid tree.
Tree Spec(DType dtype, Shape shape);
// A list of `leaves` f32 vectors, which share out `bytes`.
Tree VectorsSpec(int64_t leaves, int64_t bytes);
// A transformer of 24 layers and width 640: 290 bf16 leaves of 250 MB in all.
Tree StateDictSpec(int shrink);

// `size` divided by `shrink`, rounded up.
inline int64_t Shrunk(int64_t size, int shrink) {
  return (size + shrink - 1) / shrink;
}

// Every leaf of these trees is a tensor.
inline const Tensor& TensorOf(const Leaf& leaf) {
  return *leaf.get_if<Tensor>();
}
absl::StatusOr<Tree> MapTensors(
    const Tree& tree,
    absl::FunctionRef<absl::StatusOr<Tensor>(const Tensor&)> function);

// Host tensors like those of `spec`, which differ with the leaf and the seed.
absl::StatusOr<Tree> RandomBits(const Tree& spec, int seed);

// For f32 and bf16: small integers, so that every order of adding them is
// exact. Summands gives rank `rank` of `ranks` its own, and Multiples gives
// `factor` times their mean.
absl::StatusOr<Tree> Summands(const Tree& spec, int rank, int ranks);
absl::StatusOr<Tree> Multiples(const Tree& spec, int factor);

// An error that names the first leaf in which two host trees differ.
absl::Status ExpectSame(const Tree& actual, const Tree& expected);

// Each tensor in an allocation of its own on the communicator's device, which
// is the memory that the baselines use too.
absl::StatusOr<Tree> InDeviceMemory(Communicator& comm, const Tree& tree);

}  // namespace treecomm::bench

#endif  // TREECOMM_BENCH_WORKLOADS_VALUES_H_
