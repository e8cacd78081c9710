// What the sharding examples have in common, none of it about sharding.

#ifndef TREECOMM_EXAMPLES_SUPPORT_H_
#define TREECOMM_EXAMPLES_SUPPORT_H_

#include <vector>

#include "treecomm/backends/world.h"
#include "treecomm/core/treecomm.h"

namespace example {

// An f32 tensor of small whole numbers, which depend on `seed` alone.
treecomm::Tensor Numbers(treecomm::Shape shape, int seed);

// The elements of a tree that is one f32 tensor on the host.
std::vector<float> Floats(const treecomm::Tree& tensor);

// Fails unless the tensors of two trees, on any device, have the same bits.
absl::Status ExpectSame(treecomm::Communicator& comm,
                        const treecomm::Tree& actual,
                        const treecomm::Tree& expected);

// Runs on the backend that the build chose, and returns the exit code.
int Main(int ranks, treecomm::World::RankFunction function);

}  // namespace example

#endif  // TREECOMM_EXAMPLES_SUPPORT_H_
