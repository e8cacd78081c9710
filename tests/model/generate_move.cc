#include "treecomm/tests/model/generate_move.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <variant>

#include "treecomm/tests/model/arithmetic.h"
#include "treecomm/tests/model/parts.h"

namespace treecomm::model {
namespace {

// Uneven, and often with zeros.
Sizes RandomSizes(int64_t length, int64_t parts, Random& random) {
  Sizes sizes(parts);
  while (length > 0) {
    const int64_t more = random.Between(1, (length + 1) / 2);
    sizes[random.Below(parts)] += more;
    length -= more;
  }
  return sizes;
}

std::vector<int> Mixed(const std::vector<int>& numbers, Random& random) {
  std::vector<int> mixed = random.Permutation(numbers.size());
  for (int& index : mixed) index = numbers[index];
  return mixed;
}

// Whether the layout takes the dtype, and the model's numbers stay exact in it.
bool Suits(const Layout& layout, DType dtype) {
  for (const Placement& placement : layout.placements()) {
    const auto* partial = std::get_if<Partial>(&placement);
    if (partial == nullptr) continue;
    const bool adds = partial->op <= ReduceOp::kMean;
    const DType least = layout.mesh().size() <= 8 ? DType::kF16 : DType::kF32;
    const bool wide =
        dtype >= least || (partial->op == ReduceOp::kSum && IsInteger(dtype));
    if (adds ? !wide : IsComplex(dtype)) return false;
  }
  return true;
}

void FillLayouts(Move& move, Random& random) {
  std::vector<int> everyone(move.ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  const Mesh from = RandomMesh(everyone, random);
  std::vector<int> others = everyone;
  std::erase_if(others, [&](int r) { return PlaceIn(from, r).has_value(); });
  if (others.empty() || random.OneIn(2)) others = everyone;
  const Mesh into = random.OneIn(2) ? from : RandomMesh(others, random);

  const bool uniform = random.OneIn(3);
  const Sizes least_shape(random.Between(1, 2), 1);
  Layout src = RandomLayout(from, least_shape, false, random);
  Layout dst = RandomLayout(into, least_shape, false, random);
  ForEachNode(move.whole, [&](const Path& path, Value& node) {
    if (node.is_container()) return;
    node.tag.clear();  // Nothing says what tag a leaf has that was null.
    if (!node.is_tensor()) return;
    Sizes shape = node.array.shape;
    if (uniform) shape.resize(std::max(shape.size(), least_shape.size()), 3);
    if (!shape.empty() && node.array.count() < 100 && random.OneIn(3)) {
      shape[random.Below(std::min<size_t>(shape.size(), 2))] += move.ranks;
    }
    if (!uniform) {
      const Mesh mesh = random.OneIn(8) ? RandomMesh(everyone, random) : from;
      src = RandomLayout(mesh, shape, true, random);
      dst = random.OneIn(8) ? src : RandomLayout(into, shape, true, random);
    }
    DType dtype = node.array.dtype;
    while (!Suits(src, dtype) || !Suits(dst, dtype)) {
      dtype =
          static_cast<DType>(random.Below(static_cast<int>(DType::kC128) + 1));
    }
    node.array = RandomArray(dtype, shape, random);
    if (move.op != MoveOp::kDistribute && (uniform || !random.OneIn(12))) {
      move.src.emplace(path, src);
    }
    if (move.op != MoveOp::kCollect && (uniform || !random.OneIn(12))) {
      move.dst.emplace(path, dst);
    }
  });
}

// Returns the heads of the leaf with the fewest.
int64_t DrawHeads(Move& move, Random& random) {
  if (move.op == MoveOp::kHeadsToSeq) {
    const int64_t heads = random.Between(1, move.ranks + 2);
    move.heads = RandomSizes(heads, move.ranks, random);
    return heads;
  }
  int64_t groups = 0;
  do {
    groups = random.Between(1, move.ranks + 2);
  } while (groups < move.ranks && move.ranks % groups != 0);
  if (random.OneIn(3)) move.groups = groups;
  return groups;
}

void FillSequence(Move& move, Random& random) {
  const std::vector<int> dims = random.Permutation(random.Between(2, 3));
  const bool from_back = random.OneIn(4);
  move.dim = from_back ? -1 - dims[0] : dims[0];
  move.head_dim = from_back ? -1 - dims[1] : dims[1];
  const int64_t length = random.Between(0, 2 * move.ranks + 3);
  const int rule = random.Below(3);
  move.zigzag = rule == 0;
  if (rule == 1) move.sizes = RandomSizes(length, move.ranks, random);
  const bool has_heads = move.op >= MoveOp::kSeqToHeads;
  const int64_t heads = has_heads ? DrawHeads(move, random) : 1;
  // The first leaf has one head in each group, unless their count is named.
  bool one_each = !move.groups.has_value();
  ForEachNode(move.whole, [&](const Path&, Value& node) {
    if (!node.is_tensor()) return;
    Sizes shape = node.array.shape;
    const bool large = node.array.count() > 216;
    for (int64_t& size : shape) size = std::min<int64_t>(size, 3);
    const size_t least_dims = 1 + std::max(dims[0], has_heads ? dims[1] : 0);
    shape.resize(large ? 4 : std::max(shape.size(), least_dims), 2);
    shape[Resolved(move.dim, shape)] = length;
    if (has_heads) {
      shape[Resolved(move.head_dim, shape)] =
          heads * (one_each ? 1 : random.Between(1, 3));
      one_each = move.op == MoveOp::kHeadsToSeq && move.declared;
    }
    if (large) {
      const int64_t count = Array{.shape = shape}.count();
      shape[from_back ? 0 : 3] *= 1 + node.array.count() / (count + 1);
    }
    node.array = RandomArray(node.array.dtype, shape, random);
  });
}

}  // namespace

Mesh RandomMesh(std::vector<int> ranks, Random& random) {
  int64_t room = std::ssize(ranks);
  Sizes shape(random.Pick({1, 1, 2, 2, 3}));
  for (size_t m = 0; m < shape.size(); ++m) {
    const int64_t usual =
        m + 1 == shape.size() ? room : std::min<int64_t>(2, room);
    shape[m] = random.OneIn(3) ? random.Between(1, room) : usual;
    room /= shape[m];
  }
  if (random.OneIn(2)) ranks = Mixed(ranks, random);
  ranks.resize(Array{.shape = shape}.count());
  return Mesh(shape, ranks);
}

Layout RandomLayout(const Mesh& mesh, const Sizes& shape, bool for_it_alone,
                    Random& random) {
  const int ndim = static_cast<int>(shape.size());
  const bool may_be_partial = random.OneIn(3);
  const ReduceOp op = random.Pick(
      {ReduceOp::kSum, ReduceOp::kSum, ReduceOp::kMin, ReduceOp::kMax});
  const bool from_back = for_it_alone && random.OneIn(4);
  std::vector<Placement> placements(mesh.ndim());
  for (Placement& placement : placements) {
    if (may_be_partial && !random.OneIn(3)) {
      const bool mean = op == ReduceOp::kSum && random.OneIn(2);
      placement = Partial{mean ? ReduceOp::kMean : op};
    } else if (ndim > 0 && !random.OneIn(4)) {
      const int dim = random.Below(ndim);
      placement = Shard{from_back ? dim - ndim : dim,
                        random.Pick({ShardRule::kChunk, ShardRule::kBalanced})};
    }
  }
  const Layout plain(mesh, placements);
  ShardOrder order;
  for (int dim = 0; dim < ndim; ++dim) {
    std::vector<int> splitters = SplittersOf(plain, shape, dim);
    if (splitters.empty()) continue;
    const int named = from_back ? dim - ndim : dim;
    if (random.OneIn(2)) order[named] = splitters = Mixed(splitters, random);
    if (for_it_alone && random.OneIn(4)) {
      const int m = splitters[0];
      placements[m] =
          Shard{.dim = named,
                .sizes = RandomSizes(shape[dim], mesh.shape()[m], random)};
    }
  }
  return {mesh, placements, order};
}

Move RandomMove(MoveOp op, int ranks, Random& random,
                const TreeOptions& options) {
  Move move = {.op = op, .ranks = ranks};
  move.whole = RandomTree(random, {.large_bytes = options.large_bytes});
  if (TensorBytes(move.whole) == 0) {
    move.whole = List({move.whole, Zeros(DType::kF32, {5, 3})});
  }
  move.seed = random.Next();
  move.declared = options.uncheckable || random.OneIn(3);
  if (StartsAtRoot(op) || (op == MoveOp::kCollect && random.OneIn(2))) {
    move.root = random.Below(ranks);
  }
  if (HasLayouts(op)) {
    FillLayouts(move, random);
    move.summation =
        random.Pick({Summation::kDefault, Summation::kDeterministic,
                     Summation::kFastHalves, Summation::kAnyOrder});
  } else {
    FillSequence(move, random);
  }
  return move;
}

}  // namespace treecomm::model
