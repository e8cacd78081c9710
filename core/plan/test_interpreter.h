// Runs the plans of all ranks together on symbolic data, for tests. It refuses
// what a Transport or the executor could not run, and counts what it costs.

#ifndef TREECOMM_CORE_PLAN_TEST_INTERPRETER_H_
#define TREECOMM_CORE_PLAN_TEST_INTERPRETER_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/tensor/shape.h"
#include "treecomm/tests/model/random.h"

namespace treecomm::internal {

// One element.
struct Symbol {
  static constexpr uint64_t kIdentity = 0;
  static constexpr uint64_t kBackendSum = 1;

  // Element `index` of what `owner` contributes to a tensor.
  static Symbol Input(int64_t tensor, int64_t index, int owner);
  // The sources combined in their order. A mean is just their sum.
  static Symbol Folded(ReduceOp op, absl::Span<const Symbol> sources);

  friend bool operator==(Symbol, Symbol) = default;

  // A hash of the inputs that it combines, in their order, or a constant above.
  uint64_t origin = kIdentity;
  double value = 0;
};

// Whether two values are equal but for rounding.
bool Near(double a, double b);

// A tensor, or scratch. Each byte knows the element that it is part of.
struct SymbolicTensor {
  struct Byte {
    Symbol element;
    int index = -1;  // In the element. Negative if nothing was written.
  };

  SymbolicTensor(int64_t element_size, Shape shape);

  int64_t count() const { return std::ssize(bytes) / element_size; }
  void Set(int64_t index, Symbol element);
  // Its value is NaN unless all bytes of one element are there, in order.
  Symbol Get(int64_t index) const;

  int64_t element_size;
  Dims shape;
  std::vector<Byte> bytes;
};

struct SymbolicRank {
  std::vector<SymbolicTensor> inputs;
  std::vector<SymbolicTensor> outputs;
  bool uncut = false;  // Whether its large tensors are contiguous.

  int64_t messages = 0;
  int64_t rounds = 0;  // Those in which it has messages.
  int64_t received =
      0;  // From other ranks, but for padding and the backend's sums.
  // The most memory that the executor takes if no other is contiguous, and the
  // most operands that it stages in one round.
  int64_t staging = 0;
  int64_t staged_operands = 0;
};

// Runs round i of all plans together. Fails unless its sends and receives pair
// up, all ranks list the same collectives, and every piece is within bounds.
absl::Status Interpret(absl::Span<const Plan> plans, const Topology& topology,
                       std::vector<SymbolicRank>& ranks);

// With staging small enough, at times, for a few KiB to take several rounds.
Topology RandomTopology(model::Random& random, int ranks);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_TEST_INTERPRETER_H_
