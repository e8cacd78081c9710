#include "treecomm/tests/model/generate.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <utility>

#include "treecomm/core/base/limits.h"
#include "treecomm/tests/model/arithmetic.h"

namespace treecomm::model {
namespace {

using Kind = Value::Kind;

std::string RandomBytes(size_t size, Random& random) {
  std::string bytes(size, '\0');
  for (size_t at = 0; at < size; at += 8) {
    const uint64_t bits = random.Next();
    std::memcpy(&bytes[at], &bits, std::min<size_t>(8, size - at));
  }
  return bytes;
}

std::string RandomText(Random& random) {
  if (random.OneIn(20)) return std::string(random.Between(100, 400), 'k');
  if (random.OneIn(20)) return {"nul\0inside", 10};
  return random.Pick({"", "a", "b", "a.b", "a/b", "0", "1", "loss", "[\"x\"]",
                      "two words", "line\nbreak", "gr\xc3\xb6\xc3\x9f",
                      "layers.11.attention.query.weight"});
}

Key RandomKey(Random& random) {
  if (!random.OneIn(4)) return RandomText(random);
  return random.Pick<int64_t>({0, 1, 2, -1, 127, 128, int64_t{1} << 40,
                               std::numeric_limits<int64_t>::min(),
                               std::numeric_limits<int64_t>::max()});
}

DType RandomDType(Random& random) {
  return static_cast<DType>(random.Below(static_cast<int>(DType::kC128) + 1));
}

ReduceOp RandomReduceOp(Random& random) {
  return random.Pick({ReduceOp::kSum, ReduceOp::kSum, ReduceOp::kMean,
                      ReduceOp::kMean, ReduceOp::kMin, ReduceOp::kMax,
                      ReduceOp::kProd});
}

Sizes SmallShape(Random& random) {
  const bool many_dims = random.OneIn(12);
  Sizes shape(many_dims ? random.Pick({6, 7, 20, kMaxDims}) : random.Below(4),
              1);
  for (size_t i = 0; i < std::min<size_t>(shape.size(), 5); ++i) {
    const int64_t size = random.Between(1, many_dims ? 2 : 6);
    shape[many_dims ? random.Below(shape.size()) : i] = size;
  }
  if (!shape.empty() && random.OneIn(10)) shape[random.Below(shape.size())] = 0;
  return shape;
}

Value LargeTensor(int64_t bytes, Random& random) {
  const DType dtype = random.OneIn(3) ? DType::kF32 : RandomDType(random);
  int64_t count = bytes / DTypeSize(dtype);
  Sizes shape;
  for (int more = random.Below(4); more > 0 && count > 200; --more) {
    shape.push_back(random.Pick({2, 3, 5, 16, 37, 129}));
    count /= shape.back();
  }
  shape.insert(shape.begin() + random.Below(shape.size() + 1), count + 1);
  return RandomArray(dtype, std::move(shape), random);
}

Value RandomNumber(DType dtype, Random& random) {
  if (dtype == DType::kBool) return random.OneIn(2);
  Value number = RandomArray(dtype, {}, random);
  number.kind = Kind::kNumber;
  return number;
}

Value RandomLeaf(Random& random, const TreeOptions& options) {
  const int choice = random.Below(16);
  if (choice == 0) return {};
  if (!options.uncheckable) {
    if (choice == 1) return RandomText(random);
    if (choice == 2) return Binary(RandomBytes(random.Below(40), random));
    if (choice < 6) {
      return RandomNumber(random.Pick({DType::kBool, DType::kI64, DType::kF64}),
                          random);
    }
  }
  const DType dtype = RandomDType(random);
  return RandomArray(dtype, SmallShape(random), random);
}

void Append(Value& container, Value child, Random& random) {
  Key key = container.children.size();
  if (container.kind == Kind::kDict) {
    do {
      key = RandomKey(random);
    } while (container.Find(key) != nullptr);
  }
  container.Add(std::move(key), std::move(child));
}

Value RandomNode(int depth, Random& random, const TreeOptions& options) {
  Value node;
  if (depth == 0 ? random.OneIn(10) : depth == 4 || !random.OneIn(2 + depth)) {
    node = RandomLeaf(random, options);
  } else {
    node.kind =
        random.Pick({Kind::kDict, Kind::kDict, Kind::kList, Kind::kTuple});
    for (int more = random.Below(depth == 0 ? 9 : 5); more > 0; --more) {
      Append(node, RandomNode(depth + 1, random, options), random);
    }
  }
  if (random.OneIn(6)) node.tag = RandomText(random);
  return node;
}

// One rank's version of a tree that all ranks reduce.
Value Addend(Value tree, Missing missing, Random& random) {
  ForEachNode(tree, [&](const Path&, Value& node) {
    if (node.kind == Kind::kNumber) {
      node.array = RandomNumber(node.array.dtype, random).array;
    }
    if (missing != Missing::kSkip || node.kind != Kind::kDict) return;
    for (auto i = std::ssize(node.keys); i-- > 0;) {
      if (!random.OneIn(4)) continue;
      node.keys.erase(node.keys.begin() + i);
      node.children.erase(node.children.begin() + i);
    }
  });
  tree = Refilled(std::move(tree), random);
  return random.OneIn(2) ? Shuffled(std::move(tree), random) : tree;
}

void FillReduction(Call& call, int ranks, Random& random,
                   const TreeOptions& options) {
  call.reduce_op = RandomReduceOp(random);
  call.summation = random.Pick({Summation::kDefault, Summation::kDefault,
                                Summation::kDeterministic,
                                Summation::kFastHalves, Summation::kAnyOrder});
  if (!options.uncheckable && random.OneIn(3)) call.missing = Missing::kSkip;
  const bool by_subtree = random.OneIn(2);
  Value tree = RandomTree(random, options);
  ForEachNode(tree, [&](const Path& path, Value& node) {
    if (by_subtree && random.OneIn(4)) {
      const int place = random.Below(call.subtree_ops.size() + 1);
      call.subtree_ops.emplace(call.subtree_ops.begin() + place, path,
                               RandomReduceOp(random));
    }
    if (node.is_tensor() &&
        !CanReduce(node.array.dtype, call.ReduceOpAt(path))) {
      node.array = Zeros(DType::kF64, node.array.shape);
    }
  });
  call = WithInputs(call, ranks,
                    [&](int) { return Addend(tree, call.missing, random); });

  // A weight is an error for a rank that takes no mean.
  bool weighted = !options.uncheckable && random.OneIn(2);
  for (std::vector<Value>& trees : call.inputs) {
    bool has_mean = false;
    ForEachNode(trees[0], [&](const Path& path, Value& node) {
      has_mean |= node.has_array() && call.ReduceOpAt(path) == ReduceOp::kMean;
    });
    weighted &= has_mean;
  }
  for (int r = 0; weighted && r < ranks; ++r) {
    call.weights.push_back(random.Pick<std::optional<double>>(
        {std::nullopt, 0, 1, 0.1, 3, 256, 1e-3, 12345.678}));
  }
}

// One rank's version of a tree that all ranks join along `dim`.
Value Part(Value tree, int dim, Random& random, const TreeOptions& options) {
  const bool ragged = !random.OneIn(4);
  ForEachNode(tree, [&](const Path&, Value& node) {
    if (ragged && random.OneIn(10)) {
      const bool null = node.is_container() || random.OneIn(2);
      node = null ? Value() : Value(Zeros(RandomDType(random), {0}));
    } else if (node.is_tensor()) {
      Sizes shape = node.array.shape;
      if (ragged && !shape.empty()) {
        int64_t& size = shape[dim < 0 ? dim + shape.size() : dim];
        size = random.Between(0, size + 1);
      }
      node.array = RandomArray(node.array.dtype, std::move(shape), random);
    } else if (!node.is_container() && !node.is_null()) {
      do {
        node = RandomLeaf(random, options);
      } while (node.is_tensor());
    }
  });
  return random.OneIn(2) ? Shuffled(std::move(tree), random) : tree;
}

void FillConcat(Call& call, int ranks, Random& random,
                const TreeOptions& options) {
  call.dim = random.Pick({0, 0, 1, -1, -2});
  const size_t least_dims = call.dim < 0 ? -call.dim : call.dim + 1;
  Value tree = RandomTree(random, options);
  ForEachNode(tree, [&](const Path&, Value& node) {
    if (node.is_container()) return;
    node.tag.clear();  // Nothing says whose tag a joined leaf has.
    Sizes& shape = node.array.shape;
    if (!shape.empty()) shape.resize(std::max(shape.size(), least_dims), 1);
  });
  call = WithInputs(call, ranks,
                    [&](int) { return Part(tree, call.dim, random, options); });
}

// Trees that are all alike but for their elements, or that differ in anything.
void FillMove(Call& call, int ranks, Random& random,
              const TreeOptions& options) {
  const int trees = call.op == Op::kAllToAll ? ranks : 1;
  const bool alike = random.OneIn(3);
  TreeOptions each = options;
  if (alike) each.large_bytes /= trees;
  const Value pattern = alike ? RandomTree(random, each) : Value();
  call.inputs.resize(ranks);
  for (int r = 0; r < ranks; ++r) {
    for (int i = 0; i < trees; ++i) {
      const bool large =
          call.op == Op::kBroadcast ? r == call.root : random.Below(ranks) < 3;
      each.large_bytes = large ? options.large_bytes : 0;
      call.inputs[r].push_back(alike ? Refilled(pattern, random)
                                     : RandomTree(random, each));
    }
  }
}

}  // namespace

Array RandomArray(DType dtype, Sizes shape, Random& random) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  Array array = {dtype, std::move(shape)};
  array.bytes = RandomBytes(array.count() * DTypeSize(dtype), random);
  if (array.bytes.empty()) return array;

  // Numbers are slow to encode, so a large array is runs of a palette.
  const int style = random.Below(4);
  Array palette =
      Zeros(PartType(dtype),
            {style == 0 ? 0 : std::min<int64_t>(NumParts(array), 251)});
  for (int64_t i = 0; i < palette.count(); ++i) {
    double number = random.Fraction() * 8 - 4;
    if (dtype == DType::kBool) number /= 2;
    if (style == 1 && IsFloat(palette.dtype) && random.OneIn(4)) {
      number = random.Pick({0.0, -0.0, kInfinity, -kInfinity, kNan});
    }
    Store(palette, i, number);
  }
  const int64_t size = DTypeSize(palette.dtype);
  const int64_t colors = palette.count();
  for (size_t at = 0; colors > 0 && at < array.bytes.size();) {
    const int64_t first = at == 0 ? 0 : random.Below(colors);
    at += palette.bytes.copy(&array.bytes[at], array.bytes.size() - at,
                             first * size);
  }

  if (!array.shape.empty() && random.OneIn(6)) {
    const size_t dim = random.Below(array.shape.size());
    size_t row = array.bytes.size();
    for (size_t d = 0; d < dim; ++d) row /= array.shape[d];
    const size_t entry = row / array.shape[dim];
    for (size_t at = 0; at < array.bytes.size(); at += entry) {
      std::memmove(&array.bytes[at], &array.bytes[at - at % row], entry);
    }
  }
  return array;
}

Value RandomTree(Random& random, const TreeOptions& options) {
  Value tree = RandomNode(0, random, options);
  if (options.large_bytes == 0) return tree;
  if (!tree.is_container()) return LargeTensor(options.large_bytes, random);
  const int count = random.Pick({1, 1, 2, 3});
  for (int i = 0; i < count; ++i) {
    Append(tree, LargeTensor(options.large_bytes / count, random), random);
    if (random.OneIn(2)) Append(tree, RandomLeaf(random, options), random);
  }
  return tree;
}

Call RandomCall(Op op, int ranks, Random& random, const TreeOptions& options) {
  Call call = {.op = op};
  if (HasRoot(op)) call.root = random.Below(ranks);
  call.shift = random.Below(ranks + 1);
  if (IsReduction(op)) {
    FillReduction(call, ranks, random, options);
  } else if (op == Op::kConcat) {
    FillConcat(call, ranks, random, options);
  } else {
    FillMove(call, ranks, random, options);
  }
  return call;
}

Value Refilled(Value value, Random& random) {
  ForEachNode(value, [&](const Path&, Value& node) {
    if (!node.is_tensor()) return;
    node.array = RandomArray(node.array.dtype, node.array.shape, random);
  });
  return value;
}

Value Shuffled(Value value, Random& random) {
  ForEachNode(value, [&](const Path&, Value& node) {
    if (node.kind != Kind::kDict) return;
    Value dict = Tagged(node.tag, Dict());
    for (const int i : random.Permutation(node.keys.size())) {
      dict.Add(std::move(node.keys[i]), std::move(node.children[i]));
    }
    node = std::move(dict);
  });
  return value;
}

Value Poisoned(Value value) {
  ForEachNode(value, [](const Path&, Value& node) {
    if (node.is_tensor()) {
      for (char& byte : node.array.bytes) byte = static_cast<char>(~byte);
    } else if (!node.is_container() && !node.is_null()) {
      node = Tagged(node.tag, "stale");
    }
  });
  return value;
}

}  // namespace treecomm::model
