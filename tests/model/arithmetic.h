// The reference model's numbers: the rules of core/backend/reduce_batch.h, one
// element at a time, sharing no code with any device.

#ifndef TREECOMM_TESTS_MODEL_ARITHMETIC_H_
#define TREECOMM_TESTS_MODEL_ARITHMETIC_H_

#include <cstdint>
#include <vector>

#include "treecomm/core/tensor/dtype.h"
#include "treecomm/core/tensor/reduce_op.h"
#include "treecomm/tests/model/array.h"

namespace treecomm::model {

Array Zeros(DType dtype, Sizes shape);

// An array is a row of parts: a complex element has two, and any other one.
DType PartType(DType dtype);
int64_t NumParts(const Array& array);

double Load(const Array& array, int64_t part);
// Rounds to the nearest float. For an integer dtype `number` must fit an int64,
// and wraps.
void Store(Array& array, int64_t part, double number);

// Between float dtypes, as core/backend/copy_batch.h says. Or to its own dtype.
Array Converted(const Array& array, DType dtype);

struct Term {
  const Array* array;
  double weight;  // Read by a mean alone.
};

// Reduces one or more arrays of one dtype and shape, in order.
Array ReduceInOrder(ReduceOp op, const std::vector<Term>& terms);

// How far a sum or an unweighted mean of real floats may be from that, if it is
// added in any order and rounded to its dtype at every step. Infinite where
// some order may overflow.
std::vector<double> AnyOrderTolerance(ReduceOp op,
                                      const std::vector<Term>& terms);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_ARITHMETIC_H_
