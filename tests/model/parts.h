// Which elements of a tensor each rank has, as lists of indices. It reads
// meshes and layouts as plain data, and shares no arithmetic with the core.
//
//   Array mine = Take(whole, *HeldBy(layout, whole.shape, rank));

#ifndef TREECOMM_TESTS_MODEL_PARTS_H_
#define TREECOMM_TESTS_MODEL_PARTS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "treecomm/core/layout/layout.h"
#include "treecomm/tests/model/value.h"

namespace treecomm::model {

// For each dim, the entries that a rank has, in rising order.
using Indices = std::vector<Sizes>;

Indices Everything(const Sizes& shape);
int64_t CountOf(const Indices& indices);
int64_t CountInBoth(const Indices& a, const Indices& b);
// Whether `part` is one run of the row-major elements of `held`.
bool IsRunOf(const Indices& part, const Indices& held);

Array Take(const Array& whole, const Indices& indices);

// A dim that may count from the back.
int Resolved(int dim, const Sizes& shape);

Sizes BalancedSizes(int64_t length, int64_t parts);
// The entries of one of consecutive parts of these sizes.
Sizes EntriesOfPart(const Sizes& sizes, int64_t part);

// A rank's coordinates, and its part. Nothing outside the mesh.
std::optional<Sizes> PlaceIn(const Mesh& mesh, int rank);
std::optional<Indices> HeldBy(const Layout& layout, const Sizes& shape,
                              int rank);

// The mesh dims that shard a tensor dim, the one that splits first first.
std::vector<int> SplittersOf(const Layout& layout, const Sizes& shape, int dim);

// How the terms of a layout's Partial dims make up the tensor.
struct Terms {
  // Which of the terms a rank of the mesh has a part of.
  int IndexAt(const Sizes& place) const;
  double Combine(const std::vector<double>& numbers) const;

  std::optional<ReduceOp> op;  // Unset without a Partial. A mean is a sum here.
  int count = 1;
  int divisor = 1;
  Sizes strides;  // For each mesh dim; zero unless it is Partial.
};

Terms TermsOf(const Layout& layout);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_PARTS_H_
