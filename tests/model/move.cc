#include "treecomm/tests/model/move.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/model/arithmetic.h"
#include "treecomm/tests/model/generate.h"
#include "treecomm/tests/model/parts.h"

namespace treecomm::model {
namespace {

// The shortest that a dim is in any tensor.
int64_t Shortest(const Value& value, int dim) {
  int64_t least = std::numeric_limits<int64_t>::max();
  if (value.is_tensor()) {
    least = value.array.shape[Resolved(dim, value.array.shape)];
  }
  for (const Value& child : value.children) {
    least = std::min(least, Shortest(child, dim));
  }
  return least;
}

Sizes HeadsDealt(const Move& move, int64_t heads, int rank) {
  const int64_t groups =
      move.groups.value_or(Shortest(move.whole, move.head_dim));
  const int64_t each = heads / groups;
  if (groups >= move.ranks) {
    Sizes sizes = BalancedSizes(groups, move.ranks);
    for (int64_t& size : sizes) size *= each;
    return EntriesOfPart(sizes, rank);
  }
  const int64_t run = move.ranks / groups;
  if (each == 1) return {rank / run};
  Sizes entries = EntriesOfPart(BalancedSizes(each, run), rank % run);
  for (int64_t& entry : entries) entry += rank / run * each;
  return entries;
}

Sizes HeadsJoined(const Move& move, int64_t heads, int rank) {
  Sizes sizes = move.heads;
  const int64_t total = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (total == 0) return EntriesOfPart(BalancedSizes(heads, move.ranks), rank);
  for (int64_t& size : sizes) size *= heads / total;
  return EntriesOfPart(sizes, rank);
}

const Layout* Find(const LayoutsByPath& layouts, const Path& path) {
  const auto found = layouts.find(path);
  return found == layouts.end() ? nullptr : &found->second;
}

template <typename V>
V& At(V& tree, const Path& path) {
  V* node = &tree;
  for (const Key& key : path) node = const_cast<V*>(node->Find(key));
  return *node;
}

Array Placeholder(const Array& whole) {
  return Zeros(whole.dtype, whole.shape.empty() ? Sizes() : Sizes{0});
}

// Returns the terms, and sets `whole` to what they make up.
std::vector<Array> DrawTerms(const Terms& terms, Array& whole, Random& random) {
  const bool natural =
      whole.dtype == DType::kBool ||
      (whole.dtype >= DType::kU8 && whole.dtype <= DType::kU64);
  std::vector<Array> arrays(terms.count, whole);
  std::vector<double> numbers(terms.count);
  for (int64_t i = 0, parts = NumParts(whole); i < parts; ++i) {
    for (int t = 0; t < terms.count; ++t) {
      numbers[t] = static_cast<double>(
          terms.divisor * random.Between(natural ? 0 : -3,
                                         whole.dtype == DType::kBool ? 1 : 3));
      Store(arrays[t], i, numbers[t]);
    }
    Store(whole, i, terms.Combine(numbers));
  }
  return arrays;
}

class Player {
 public:
  explicit Player(const Move& move)
      : move_(move), choices_(move.seed.value_or(0)) {
    outcome_.ranks.assign(move.ranks, {move.whole, move.whole});
  }

  Outcome Play() && {
    Value whole = move_.whole;
    ForEachNode(whole, [&](const Path& path, Value& node) {
      if (node.is_tensor()) PlayTensor(path, node.array);
    });
    const bool varies = move_.seed.has_value() && !StartsAtRoot(move_.op);
    const bool shuffles = varies && choices_.OneIn(2);
    for (int r = 0; r < move_.ranks; ++r) {
      Outcome::OfRank& mine = outcome_.ranks[r];
      if (shuffles) {
        Random same = choices_;
        mine.input = Shuffled(mine.input, same);
        mine.result = Shuffled(mine.result, choices_);
      } else if (varies && IsOutsider(r)) {
        PassNulls(mine);
      }
      if (StartsAtRoot(move_.op) && !IsRoot(r)) {
        mine.input =
            choices_.OneIn(2) ? Value() : Dict({{"ignored", I64({2})}});
      }
      if (move_.op == MoveOp::kCollect && !Collects(r)) mine.result = Value();
    }
    return std::move(outcome_);
  }

 private:
  bool IsRoot(int rank) const { return rank == move_.root.value_or(0); }
  bool Collects(int rank) const { return rank == move_.root.value_or(rank); }

  bool IsOutsider(int rank) const {
    for (const auto& [path, layout] : move_.src) {
      if (PlaceIn(layout.mesh(), rank).has_value()) return false;
    }
    return !move_.src.empty();
  }

  bool PassesThrough(const Path& path) const {
    if (!HasLayouts(move_.op) || move_.op == MoveOp::kDistribute) return false;
    return !move_.src.contains(path) ||
           (move_.op != MoveOp::kCollect && !move_.dst.contains(path));
  }

  // What would have passed through such a subtree is null in the result.
  void PassNulls(Outcome::OfRank& mine) {
    ForEachNode(mine.input, [&](const Path& above, Value& node) {
      if (!choices_.OneIn(3)) return;
      node = Value();
      ForEachNode(At(mine.result, above), [&](const Path& below, Value& leaf) {
        Path path = above;
        path.insert(path.end(), below.begin(), below.end());
        if (!leaf.is_container() && PassesThrough(path)) leaf = Value();
      });
    });
  }

  // What a rank has before the move, or after it.
  std::optional<Indices> PartOf(const Path& path, const Sizes& shape, int rank,
                                bool after) const {
    if (const Layout* layout = Find(after ? move_.dst : move_.src, path)) {
      return HeldBy(*layout, shape, rank);
    }
    const MoveOp op = move_.op;
    if (after ? op == MoveOp::kCollect && !Collects(rank)
              : StartsAtRoot(op) && !IsRoot(rank)) {
      return std::nullopt;
    }
    Indices indices = Everything(shape);
    if (HasLayouts(op)) return indices;
    if (after != (op == MoveOp::kUndispatch || op == MoveOp::kSeqToHeads)) {
      indices[Resolved(move_.dim, shape)] = RowsOf(move_, rank);
    } else if (op == MoveOp::kSeqToHeads || op == MoveOp::kHeadsToSeq) {
      const int dim = Resolved(move_.head_dim, shape);
      indices[dim] = after ? HeadsDealt(move_, shape[dim], rank)
                           : HeadsJoined(move_, shape[dim], rank);
    }
    return indices;
  }

  void PlayTensor(const Path& path, Array& whole) {
    Random elements(std::string_view(whole.bytes).substr(0, 16));
    if (PassesThrough(path)) {
      for (Outcome::OfRank& mine : outcome_.ranks) {
        At(mine.result, path).array = At(mine.input, path).array =
            RandomArray(whole.dtype, whole.shape, elements);
        (KeepsStrides(move_.op) ? mine.kept : mine.runs).insert(path);
      }
      return;
    }
    const Layout* src = Find(move_.src, path);
    const Layout* dst = Find(move_.dst, path);
    const Terms from = src == nullptr ? Terms() : TermsOf(*src);
    const Terms into = dst == nullptr ? Terms() : TermsOf(*dst);
    const bool partial = from.op.has_value() || into.op.has_value();
    const bool in_place = src != nullptr && dst != nullptr && *src == *dst;
    const std::vector<Array> terms =
        partial ? DrawTerms(from, whole, elements) : std::vector<Array>{whole};
    outcome_.has_partial |= partial;
    if (into.count > 1) outcome_.partial[path] = whole;
    const int64_t size = DTypeSize(whole.dtype);
    int64_t even_share = 0;  // Of a reduce-scatter of the largest part.
    for (int r = 0; r < move_.ranks; ++r) {
      if (const std::optional<Indices> held =
              PartOf(path, whole.shape, r, false)) {
        even_share = std::max<int64_t>(
            even_share, (CountOf(*held) + from.count - 1) / from.count);
      }
    }

    for (int r = 0; r < move_.ranks; ++r) {
      Outcome::OfRank& mine = outcome_.ranks[r];
      const std::optional<Indices> held = PartOf(path, whole.shape, r, false);
      const std::optional<Indices> needed = PartOf(path, whole.shape, r, true);
      Value& input = At(mine.input, path);
      if (held.has_value()) {
        const int t = src ? from.IndexAt(*PlaceIn(src->mesh(), r)) : 0;
        input.array = Take(terms[t], *held);
      } else if (move_.seed.has_value() && choices_.OneIn(2)) {
        input = Value();
      } else {
        input.array = Placeholder(whole);
      }
      Array& result = At(mine.result, path).array;
      result = needed.has_value() ? Take(whole, *needed) : Placeholder(whole);
      if (in_place) {
        if (!held.has_value()) continue;
        result = input.array;
        mine.kept.insert(path);
        continue;
      }
      if (partial && needed.has_value()) {
        result.tolerance.assign(
            NumParts(result),
            into.count > 1 ? std::numeric_limits<double>::infinity() : 0);
      }

      int64_t lacking = needed.has_value() ? CountOf(*needed) * size : 0;
      if (held.has_value() && from.count > 1) {
        const int64_t others = (from.count - 1) * CountOf(*held) * size;
        mine.most_bytes += (from.count - 1) * even_share * size;
        outcome_.most_bytes += (others + from.count - 1) / from.count;
      } else if (held.has_value() && needed.has_value()) {
        lacking -= CountInBoth(*held, *needed) * size;
        if (!partial && IsRunOf(*needed, *held)) mine.runs.insert(path);
        if (!partial && KeepsStrides(move_.op) && needed == held) {
          mine.kept.insert(path);
        }
      }
      if (!partial) mine.least_bytes += lacking;
      mine.most_bytes += lacking;
      outcome_.most_bytes += lacking;
    }
  }

  const Move& move_;
  Random choices_;
  Outcome outcome_;
};

// Of the parts that are in the same place as that of `rank` but for Partial
// dims, and of its replicas.
std::string DifferenceAround(int rank, const Layout& layout, const Array& whole,
                             const std::vector<const Array*>& parts) {
  const Terms terms = TermsOf(layout);
  const Sizes place = *PlaceIn(layout.mesh(), rank);
  std::vector<const Array*> addends;
  for (const int other : layout.mesh().ranks()) {
    const Sizes there = *PlaceIn(layout.mesh(), other);
    bool replica = true;
    bool addend = true;
    for (size_t m = 0; m < place.size(); ++m) {
      if (place[m] == there[m]) continue;
      replica &= std::holds_alternative<Replicate>(layout.placements()[m]);
      addend &= terms.strides[m] != 0;
    }
    if (addend) addends.push_back(parts[other]);
    if (replica && parts[other]->bytes != parts[rank]->bytes) {
      return absl::StrCat("its replica on rank ", other, " differs");
    }
  }
  if (terms.IndexAt(place) != 0) return "";
  const Array expected = Take(whole, *HeldBy(layout, whole.shape, rank));
  std::vector<double> numbers(addends.size());
  for (int64_t i = 0, count = NumParts(expected); i < count; ++i) {
    for (size_t t = 0; t < addends.size(); ++t)
      numbers[t] = Load(*addends[t], i);
    if (terms.Combine(numbers) == Load(expected, i)) continue;
    return absl::StrCat("the parts of number ", i, " make ",
                        terms.Combine(numbers), ", not ", Load(expected, i));
  }
  return "";
}

}  // namespace

std::string OpName(MoveOp op) {
  constexpr const char* kNames[] = {"Dispatch",   "Scatter",    "Undispatch",
                                    "SeqToHeads", "HeadsToSeq", "Reshard",
                                    "Distribute", "Collect",    "CallSharded"};
  return kNames[static_cast<int>(op)];
}

int64_t SequenceLength(const Move& move) {
  return Shortest(move.whole, move.dim);
}

Sizes RowsOf(const Move& move, int rank) {
  if (!move.sizes.empty()) return EntriesOfPart(move.sizes, rank);
  const int chunks = move.zigzag ? 2 * move.ranks : move.ranks;
  const Sizes sizes = BalancedSizes(SequenceLength(move), chunks);
  Sizes rows = EntriesOfPart(sizes, rank);
  if (move.zigzag) {
    const Sizes late = EntriesOfPart(sizes, chunks - 1 - rank);
    rows.insert(rows.end(), late.begin(), late.end());
  }
  return rows;
}

Outcome Play(const Move& move) { return Player(move).Play(); }

std::string PartialDifference(const Move& move, const Outcome& outcome,
                              const std::vector<Value>& results) {
  for (const auto& [path, whole] : outcome.partial) {
    const Layout& layout = move.dst.at(path);
    std::vector<const Array*> parts;
    for (const Value& result : results)
      parts.push_back(&At(result, path).array);
    for (const int rank : layout.mesh().ranks()) {
      const std::string found = DifferenceAround(rank, layout, whole, parts);
      if (found.empty()) continue;
      return absl::StrCat("at ", PathToString(path), " of rank ", rank, " in ",
                          layout.ToString(), ": ", found);
    }
  }
  return "";
}

}  // namespace treecomm::model
