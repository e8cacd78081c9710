#include "treecomm/tests/model/parts.h"

#include <algorithm>
#include <numeric>
#include <variant>

namespace treecomm::model {
namespace {

Sizes SizesUnder(const Shard& shard, int64_t length, int64_t parts) {
  if (!shard.sizes.empty()) return shard.sizes;
  if (shard.rule == ShardRule::kBalanced) return BalancedSizes(length, parts);
  const int64_t chunk = BalancedSizes(length, parts)[0];
  Sizes sizes(parts);
  for (int64_t i = 0; i < length; ++i) ++sizes[i / chunk];
  return sizes;
}

void TakeFrom(const Array& whole, const Indices& indices, size_t dim,
              int64_t element, int64_t size, std::string& bytes) {
  if (dim == indices.size()) {
    bytes.append(whole.bytes, element * size, size);
    return;
  }
  for (const int64_t i : indices[dim]) {
    TakeFrom(whole, indices, dim + 1, element * whole.shape[dim] + i, size,
             bytes);
  }
}

}  // namespace

Indices Everything(const Sizes& shape) {
  Indices indices;
  for (const int64_t size : shape) indices.push_back(EntriesOfPart({size}, 0));
  return indices;
}

int64_t CountOf(const Indices& indices) {
  int64_t count = 1;
  for (const Sizes& entries : indices) count *= std::ssize(entries);
  return count;
}

int64_t CountInBoth(const Indices& a, const Indices& b) {
  Indices both(a.size());
  for (size_t d = 0; d < a.size(); ++d) {
    std::set_intersection(a[d].begin(), a[d].end(), b[d].begin(), b[d].end(),
                          std::back_inserter(both[d]));
  }
  return CountOf(both);
}

bool IsRunOf(const Indices& part, const Indices& held) {
  bool must_be_full = false;
  for (size_t d = 0; d < part.size(); ++d) {
    const auto found = std::search(held[d].begin(), held[d].end(),
                                   part[d].begin(), part[d].end());
    if (found == held[d].end() || (must_be_full && part[d] != held[d])) {
      return false;
    }
    must_be_full |= part[d].size() > 1;
  }
  return true;
}

Array Take(const Array& whole, const Indices& indices) {
  Array part = {whole.dtype};
  for (const Sizes& entries : indices)
    part.shape.push_back(std::ssize(entries));
  // The last dims that are taken whole act as one large element.
  Indices outer = indices;
  int64_t size = DTypeSize(whole.dtype);
  while (!outer.empty() &&
         std::ssize(outer.back()) == whole.shape[outer.size() - 1]) {
    size *= std::ssize(outer.back());
    outer.pop_back();
  }
  TakeFrom(whole, outer, 0, 0, size, part.bytes);
  return part;
}

int Resolved(int dim, const Sizes& shape) {
  return dim < 0 ? dim + static_cast<int>(shape.size()) : dim;
}

Sizes BalancedSizes(int64_t length, int64_t parts) {
  Sizes sizes(parts);
  for (int64_t i = 0; i < length; ++i) ++sizes[i % parts];
  return sizes;
}

Sizes EntriesOfPart(const Sizes& sizes, int64_t part) {
  Sizes entries(sizes[part]);
  std::iota(entries.begin(), entries.end(),
            std::accumulate(sizes.begin(), sizes.begin() + part, int64_t{0}));
  return entries;
}

std::optional<Sizes> PlaceIn(const Mesh& mesh, int rank) {
  const auto found = std::find(mesh.ranks().begin(), mesh.ranks().end(), rank);
  if (found == mesh.ranks().end()) return std::nullopt;
  int64_t index = found - mesh.ranks().begin();
  Sizes place(mesh.ndim());
  for (int m = mesh.ndim(); m-- > 0; index /= mesh.shape()[m]) {
    place[m] = index % mesh.shape()[m];
  }
  return place;
}

std::vector<int> SplittersOf(const Layout& layout, const Sizes& shape,
                             int dim) {
  for (const auto& [named, order] : layout.shard_order()) {
    if (Resolved(named, shape) == dim) return order;
  }
  std::vector<int> splitters;
  for (int m = 0; m < layout.mesh().ndim(); ++m) {
    const auto* shard = std::get_if<Shard>(&layout.placements()[m]);
    if (shard != nullptr && Resolved(shard->dim, shape) == dim) {
      splitters.push_back(m);
    }
  }
  return splitters;
}

std::optional<Indices> HeldBy(const Layout& layout, const Sizes& shape,
                              int rank) {
  const std::optional<Sizes> place = PlaceIn(layout.mesh(), rank);
  if (!place.has_value()) return std::nullopt;
  Indices indices = Everything(shape);
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    for (const int m : SplittersOf(layout, shape, dim)) {
      Sizes entries = EntriesOfPart(
          SizesUnder(std::get<Shard>(layout.placements()[m]),
                     std::ssize(indices[dim]), layout.mesh().shape()[m]),
          (*place)[m]);
      for (int64_t& entry : entries) entry = indices[dim][entry];
      indices[dim] = entries;
    }
  }
  return indices;
}

int Terms::IndexAt(const Sizes& place) const {
  return static_cast<int>(std::inner_product(place.begin(), place.end(),
                                             strides.begin(), int64_t{0}));
}

double Terms::Combine(const std::vector<double>& numbers) const {
  const auto [least, most] =
      std::minmax_element(numbers.begin(), numbers.end());
  if (op == ReduceOp::kMin) return *least;
  if (op == ReduceOp::kMax) return *most;
  return std::accumulate(numbers.begin(), numbers.end(), 0.0) / divisor;
}

Terms TermsOf(const Layout& layout) {
  Terms terms;
  for (int m = 0; m < layout.mesh().ndim(); ++m) {
    const auto* partial = std::get_if<Partial>(&layout.placements()[m]);
    terms.strides.push_back(partial == nullptr ? 0 : terms.count);
    if (partial == nullptr) continue;
    const int size = static_cast<int>(layout.mesh().shape()[m]);
    const bool mean = partial->op == ReduceOp::kMean;
    terms.op = mean ? ReduceOp::kSum : partial->op;
    terms.count *= size;
    if (mean) terms.divisor *= size;
  }
  return terms;
}

}  // namespace treecomm::model
