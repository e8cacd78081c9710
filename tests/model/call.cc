#include "treecomm/tests/model/call.h"

#include <algorithm>
#include <set>

#include "treecomm/tests/model/arithmetic.h"

namespace treecomm::model {
namespace {

// What each rank has at one place; null for a rank with nothing there.
using Column = std::vector<const Value*>;

Column Roots(const Call& call) {
  Column column;
  for (const std::vector<Value>& trees : call.inputs) {
    column.push_back(&trees[0]);
  }
  return column;
}

Column Below(Column column, const Key& key) {
  for (const Value*& value : column) {
    if (value != nullptr) value = value->Find(key);
  }
  return column;
}

// What `rank` has, or else the first rank that has something.
const Value* Preferred(const Column& column, int rank) {
  if (column[rank] != nullptr) return column[rank];
  for (const Value* value : column) {
    if (value != nullptr) return value;
  }
  return nullptr;
}

Value WithoutChildren(const Value& container) {
  Value empty = Tagged(container.tag, {});
  empty.kind = container.kind;
  return empty;
}

// The caller's keys, and then the others' in order.
std::vector<Key> UnionOfKeys(const Column& column, int rank) {
  std::set<Key> others;
  for (const Value* value : column) {
    if (value != nullptr) others.insert(value->keys.begin(), value->keys.end());
  }
  std::vector<Key> keys;
  if (column[rank] != nullptr) keys = column[rank]->keys;
  for (const Key& key : keys) others.erase(key);
  keys.insert(keys.end(), others.begin(), others.end());
  return keys;
}

int64_t BytesOfUnion(const Column& column) {
  const Value& any = *Preferred(column, 0);
  int64_t bytes = std::ssize(any.array.bytes);
  for (const Key& key : UnionOfKeys(column, 0)) {
    bytes += BytesOfUnion(Below(column, key));
  }
  return bytes;
}

class Reducer {
 public:
  Reducer(const Call& call, int rank)
      : call_(call), rank_(rank), large_(BytesOfUnion(Roots(call)) > 65536) {}

  Value Reduce(const Column& column) {
    const Value& mine = *Preferred(column, rank_);
    if (!mine.is_container()) {
      Value result = mine;
      if (mine.has_array()) result.array = ReduceLeaf(column);
      return result;
    }
    Value result = WithoutChildren(mine);
    for (const Key& key : UnionOfKeys(column, rank_)) {
      path_.push_back(key);
      result.Add(key, Reduce(Below(column, key)));
      path_.pop_back();
    }
    return result;
  }

 private:
  Array ReduceLeaf(const Column& column) const {
    const ReduceOp op = call_.ReduceOpAt(path_);
    std::vector<Term> terms;
    bool weighted = false;
    for (int r = 0; r < call_.size(); ++r) {
      if (column[r] == nullptr) continue;
      const double weight =
          call_.weights.empty() ? 1 : call_.weights[r].value_or(1);
      weighted |= weight != 1;
      terms.push_back({&column[r]->array, weight});
    }
    Array result = ReduceInOrder(op, terms);
    if ((op == ReduceOp::kSum || (op == ReduceOp::kMean && !weighted)) &&
        BackendMayAdd(terms[0].array->dtype)) {
      result.tolerance = AnyOrderTolerance(op, terms);
    }
    return result;
  }

  // It may add integers too, but they come out the same in any order.
  bool BackendMayAdd(DType dtype) const {
    if (call_.summation == Summation::kDeterministic) return false;
    if (dtype == DType::kF16 || dtype == DType::kBF16) {
      return large_ &&
             (call_.summation == Summation::kFastHalves || call_.node_by_node);
    }
    return (dtype == DType::kF32 || dtype == DType::kF64) &&
           (large_ || call_.summation == Summation::kAnyOrder);
  }

  const Call& call_;
  int rank_;
  bool large_;
  Path path_;
};

Array Join(const std::vector<Value>& parts, int dim) {
  Array whole = {parts[0].array.dtype, parts[0].array.shape};
  int64_t rows = 1;
  if (whole.shape.empty()) {
    whole.shape = {std::ssize(parts)};
  } else {
    if (dim < 0) dim += static_cast<int>(whole.shape.size());
    whole.shape[dim] = 0;
    for (const Value& part : parts) whole.shape[dim] += part.array.shape[dim];
    for (int d = 0; d < dim; ++d) rows *= whole.shape[d];
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (const Value& part : parts) {
      const size_t bytes = part.array.bytes.size() / rows;
      whole.bytes.append(part.array.bytes, row * bytes, bytes);
    }
  }
  return whole;
}

Value Concat(Column column, int rank, int dim) {
  Value nothing;
  for (const Value*& value : column) {
    if (value == nullptr) continue;
    const bool empty = value->is_tensor() && value->array.shape == Sizes{0};
    if (empty && nothing.is_null()) nothing = *value;
    if (empty || value->is_null()) value = nullptr;
  }
  const Value* mine = Preferred(column, rank);
  if (mine == nullptr) return nothing;
  if (mine->is_container()) {
    Value result = WithoutChildren(*mine);
    for (const Key& key : mine->keys) {
      result.Add(key, Concat(Below(column, key), rank, dim));
    }
    return result;
  }
  std::vector<Value> parts;
  for (const Value* value : column) {
    if (value != nullptr) parts.push_back(*value);
  }
  return mine->is_tensor() ? Join(parts, dim) : List(std::move(parts));
}

}  // namespace

std::string OpName(Op op) {
  constexpr const char* kNames[] = {"Broadcast", "AllReduce", "Reduce",
                                    "AllGather", "Gather",    "AllGatherConcat",
                                    "AllToAll",  "SendRecv"};
  return kNames[static_cast<int>(op)];
}

ReduceOp Call::ReduceOpAt(const Path& path) const {
  for (Path above = path;; above.pop_back()) {
    for (const auto& [subtree, its_op] : subtree_ops) {
      if (subtree == above) return its_op;
    }
    if (above.empty()) return reduce_op;
  }
}

Call WithInputs(Call call, int ranks, absl::FunctionRef<Value(int)> input) {
  call.inputs.clear();
  for (int r = 0; r < ranks; ++r) {
    call.inputs.emplace_back(call.op == Op::kAllToAll ? ranks : 1, input(r));
  }
  return call;
}

std::vector<Value> Expected(const Call& call, int rank) {
  std::vector<Value> results;
  switch (call.op) {
    case Op::kBroadcast:
      return call.inputs[call.root];
    case Op::kSendRecv:
      return call.inputs[call.src(rank)];
    case Op::kAllReduce:
    case Op::kReduce:
      results.push_back(call.receives(rank)
                            ? Reducer(call, rank).Reduce(Roots(call))
                            : Value());
      break;
    case Op::kConcat:
      results.push_back(Concat(Roots(call), rank, call.dim));
      break;
    case Op::kAllGather:
    case Op::kGather:
    case Op::kAllToAll:
      if (!call.receives(rank)) break;
      for (const std::vector<Value>& trees : call.inputs) {
        results.push_back(trees[call.op == Op::kAllToAll ? rank : 0]);
      }
  }
  return results;
}

}  // namespace treecomm::model
