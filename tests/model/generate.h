// Seeded random values and calls. Every rank draws all ranks' inputs from the
// same seed, and so knows the right result without asking anybody.
//
//   Random random(seed);
//   Call call = RandomCall(Op::kAllReduce, comm.size(), random);

#ifndef TREECOMM_TESTS_MODEL_GENERATE_H_
#define TREECOMM_TESTS_MODEL_GENERATE_H_

#include <cstdint>

#include "treecomm/tests/model/call.h"
#include "treecomm/tests/model/random.h"
#include "treecomm/tests/model/value.h"

namespace treecomm::model {

struct TreeOptions {
  // About this many bytes are in one to three leaves, beside the small ones.
  int64_t large_bytes = 0;
  // Only what can go without an agreement: tensors and nulls, and in a call no
  // weights and no missing keys.
  bool uncheckable = false;
  bool node_by_node = false;  // As in a Call.
  bool casts = true;          // Whether a transfer may convert.
};

// Any bits, everyday numbers, or those with zeros, infinities and NaNs among
// them. Sometimes they repeat along a dim, so that a tensor can be expanded.
Array RandomArray(DType dtype, Sizes shape, Random& random);

// Any nesting of any leaves, with awkward keys and with tags.
Value RandomTree(Random& random, const TreeOptions& options = {});

// A call with random options that is free of errors.
Call RandomCall(Op op, int ranks, Random& random,
                const TreeOptions& options = {});

// The same with other elements in every tensor.
Value Refilled(Value value, Random& random);
// The same with the keys of every dict in another order.
Value Shuffled(Value value, Random& random);
// The same with every bit of every tensor flipped, and other plain numbers and
// text: an `out` in which nothing is right before the call.
Value Poisoned(Value value);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_GENERATE_H_
