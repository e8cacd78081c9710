// Seeded random meshes, layouts and moves.
//
//   Move move = RandomMove(MoveOp::kReshard, comm.size(), random);

#ifndef TREECOMM_TESTS_MODEL_GENERATE_MOVE_H_
#define TREECOMM_TESTS_MODEL_GENERATE_MOVE_H_

#include <vector>

#include "treecomm/tests/model/generate.h"
#include "treecomm/tests/model/move.h"

namespace treecomm::model {

// Of one to three dims, on some or all of these ranks.
Mesh RandomMesh(std::vector<int> ranks, Random& random);

// One that suits the shape, and unless `for_it_alone` any with more dims.
Layout RandomLayout(const Mesh& mesh, const Sizes& shape, bool for_it_alone,
                    Random& random);

// A move with random options that is free of errors.
Move RandomMove(MoveOp op, int ranks, Random& random,
                const TreeOptions& options = {});

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_GENERATE_MOVE_H_
