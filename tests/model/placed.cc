#include "treecomm/tests/model/placed.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::model {
namespace {

using Kind = Value::Kind;

constexpr char kGap = '\xa5';

void CollectArrays(absl::Span<const Value> values,
                   std::vector<const Array*>& arrays) {
  for (const Value& value : values) {
    if (value.is_tensor()) arrays.push_back(&value.array);
    CollectArrays(value.children, arrays);
  }
}

// Whether all entries of `dim` are equal, in an array with elements.
bool RepeatsAlong(const Array& array, int dim) {
  size_t entry = DTypeSize(array.dtype);
  for (size_t d = dim + 1; d < array.shape.size(); ++d) entry *= array.shape[d];
  const size_t row = entry * array.shape[dim];
  for (size_t at = 0; at < array.bytes.size(); at += row) {
    const char* first = array.bytes.data() + at;
    if (std::memcmp(first, first + entry, row - entry) != 0) return false;
  }
  return true;
}

// Calls `visit` with the offset and the bytes of each run of adjacent elements,
// in row-major order.
template <typename Visit>
void ForEachRun(Shape shape, Shape strides, int64_t element_bytes,
                int64_t offset, const Visit& visit) {
  if (shape.empty()) return visit(offset, element_bytes);
  if (shape.size() == 1 && strides[0] == 1) {
    return visit(offset, shape[0] * element_bytes);
  }
  for (int64_t i = 0; i < shape[0]; ++i) {
    ForEachRun(shape.subspan(1), strides.subspan(1), element_bytes,
               offset + i * strides[0] * element_bytes, visit);
  }
}

void Scatter(const Array& array, Shape strides, int64_t offset,
             std::string& image) {
  const int64_t size = DTypeSize(array.dtype);
  const char* next = array.bytes.data();
  ForEachRun(array.shape, strides, size, offset,
             [&](int64_t at, int64_t bytes) {
               std::memcpy(image.data() + at, next, bytes);
               next += bytes;
             });
}

template <typename T>
T NumberOf(const Array& array) {
  T number;
  std::memcpy(&number, array.bytes.data(), sizeof(T));
  return number;
}

// Takes the tensors from `next` on.
Tree Build(const Value& value, const Tensor*& next) {
  Tree tree;
  if (value.kind == Kind::kDict) {
    std::vector<std::pair<Key, Tree>> items;
    for (size_t i = 0; i < value.keys.size(); ++i) {
      items.emplace_back(value.keys[i], Build(value.children[i], next));
    }
    tree = Tree::Dict(std::move(items));
  } else if (value.is_container()) {
    std::vector<Tree> items;
    for (const Value& child : value.children) {
      items.push_back(Build(child, next));
    }
    tree = value.kind == Kind::kList ? Tree::List(std::move(items))
                                     : Tree::Tuple(std::move(items));
  } else if (value.is_tensor()) {
    tree = *next++;
  } else if (value.kind == Kind::kString) {
    tree = value.text;
  } else if (value.kind == Kind::kBytes) {
    tree = Bytes{value.text};
  } else if (value.kind == Kind::kNumber) {
    if (value.array.dtype == DType::kBool) tree = value.array.bytes[0] != 0;
    if (value.array.dtype == DType::kI64) tree = NumberOf<int64_t>(value.array);
    if (value.array.dtype == DType::kF64) tree = NumberOf<double>(value.array);
  }
  return value.tag.empty() ? tree : tree.WithTag(value.tag);
}

absl::StatusOr<Value> FromLeaf(const Leaf& leaf) {
  if (const auto* tensor = leaf.get_if<Tensor>()) {
    TC_ASSIGN_OR_RETURN(std::string bytes, tensor->ToBytes());
    const Shape shape = tensor->shape();
    return Value(
        Array{tensor->dtype(), {shape.begin(), shape.end()}, std::move(bytes)});
  }
  if (const auto* number = leaf.get_if<bool>()) return Value(*number);
  if (const auto* number = leaf.get_if<int64_t>()) return Value(*number);
  if (const auto* number = leaf.get_if<double>()) return Value(*number);
  if (const auto* text = leaf.get_if<std::string>()) return Value(*text);
  if (const auto* bytes = leaf.get_if<Bytes>()) return Binary(bytes->data);
  if (leaf.is_null()) return Value();
  return absl::InvalidArgumentError("the model has no " + leaf.ToString());
}

absl::StatusOr<Value> FromHostTree(const Tree& tree) {
  TC_RETURN_IF_ERROR(tree.status());
  Value value;
  if (tree.kind() == NodeKind::kLeaf) {
    TC_ASSIGN_OR_RETURN(value, FromLeaf(tree.leaves()[0]));
  } else {
    value = tree.kind() == NodeKind::kDict   ? Dict()
            : tree.kind() == NodeKind::kList ? List()
                                             : Tuple();
    for (const Key& key : tree.keys()) {
      TC_ASSIGN_OR_RETURN(Value child, FromHostTree(tree[key]));
      value.Add(key, std::move(child));
    }
  }
  value.tag = tree.tag();
  return value;
}

}  // namespace

Placed::Block Placed::Lay(const Array& array, Random& random,
                          const PlaceOptions& options) {
  const size_t ndim = array.shape.size();
  const int64_t size = DTypeSize(array.dtype);
  Block block = {.strides = Sizes(ndim)};
  if (array.bytes.empty()) return block;
  const bool strided = options.strided && !random.OneIn(3);
  std::vector<int> inner_first(ndim);
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (strided && random.OneIn(2)) inner_first = random.Permutation(ndim);
  int64_t extent = 1;
  for (const int d : inner_first) {
    const int64_t steps = array.shape[d] - 1;
    if (strided && steps == 0) {
      block.strides[d] = random.Between(-9, 9);
      continue;
    }
    if (strided && !options.writable && RepeatsAlong(array, d)) continue;
    int64_t stride = extent;
    if (strided && random.OneIn(4)) stride += random.OneIn(2) ? extent : 1;
    extent += steps * stride;
    if (strided && random.OneIn(4)) {
      block.offset += steps * stride * size;
      stride = -stride;
    }
    block.strides[d] = stride;
  }
  const int64_t skew =
      options.strided && random.OneIn(3) ? random.Between(1, 17) : 0;
  block.offset += skew;
  block.image.assign(skew + extent * size, kGap);
  Scatter(array, block.strides, block.offset, block.image);
  return block;
}

absl::StatusOr<Placed> Placed::Create(Communicator& comm,
                                      absl::Span<const Value> values,
                                      Random& random,
                                      const PlaceOptions& options) {
  std::vector<const Array*> arrays;
  CollectArrays(values, arrays);
  const Where where =
      options.where == Where::kEither
          ? random.Pick({Where::kHost, Where::kDevice, Where::kEither})
          : options.where;
  Placed placed;
  std::vector<Tree> uploads;
  for (const Array* array : arrays) {
    Block& block = placed.blocks_.emplace_back(Lay(*array, random, options));
    // Storage of the tensor's own dtype is aligned for it on any device.
    const int64_t bytes = std::ssize(block.image);
    const DType dtype =
        bytes % DTypeSize(array->dtype) == 0 ? array->dtype : DType::kU8;
    TC_ASSIGN_OR_RETURN(block.storage,
                        Tensor::Zeros(dtype, {bytes / DTypeSize(dtype)}));
    std::memcpy(block.storage.mutable_data(), block.image.data(), bytes);
    const bool upload =
        where == Where::kEither ? random.OneIn(2) : where == Where::kDevice;
    uploads.push_back(upload ? Tree(block.storage) : Tree());
  }
  TC_ASSIGN_OR_RETURN(const Tree uploaded,
                      ToDevice(comm, Tree::List(std::move(uploads))));

  std::vector<Tensor> views;
  for (size_t i = 0; i < arrays.size(); ++i) {
    Block& block = placed.blocks_[i];
    if (const auto* moved = uploaded.leaves()[i].get_if<Tensor>()) {
      block.storage = *moved;
    }
    const Array& array = *arrays[i];
    const WrapOptions wrap = {block.strides, block.storage.location(),
                              block.storage.owner()};
    char* first =
        array.bytes.empty()
            ? nullptr
            : static_cast<char*>(block.storage.mutable_data()) + block.offset;
    TC_ASSIGN_OR_RETURN(
        block.view, !options.writable && random.OneIn(2)
                        ? Tensor::Wrap(static_cast<const char*>(first),
                                       array.dtype, array.shape, wrap)
                        : Tensor::Wrap(first, array.dtype, array.shape, wrap));
    views.push_back(block.view);
  }
  const Tensor* next = views.data();
  for (const Value& value : values) placed.trees_.push_back(Build(value, next));
  return placed;
}

absl::Status Placed::Write(Communicator& comm, absl::Span<const Value> values) {
  std::vector<const Array*> arrays;
  CollectArrays(values, arrays);
  for (size_t i = 0; i < blocks_.size(); ++i) {
    Block& block = blocks_[i];
    const int64_t bytes = std::ssize(block.image);
    if (bytes == 0) continue;
    Scatter(*arrays[i], block.strides, block.offset, block.image);
    auto* memory = static_cast<std::byte*>(block.storage.mutable_data());
    if (block.storage.location() != comm.location()) {
      std::memcpy(memory, block.image.data(), bytes);
      continue;
    }
    CopyBatch batch;
    batch.Add(reinterpret_cast<std::byte*>(block.image.data()), memory, bytes);
    TC_RETURN_IF_ERROR(comm.device().Upload(batch, memory, bytes));
  }
  return absl::OkStatus();
}

absl::Status Placed::CheckUnwritten(Communicator& comm,
                                    absl::Span<const Tree> outs) const {
  std::set<const void*> written;
  for (const Tree& out : outs) {
    for (const Leaf& leaf : out.leaves()) {
      if (const auto* tensor = leaf.get_if<Tensor>()) {
        written.insert(tensor->data());
      }
    }
  }
  std::vector<Tree> storages;
  for (const Block& block : blocks_) storages.emplace_back(block.storage);
  TC_ASSIGN_OR_RETURN(const Tree host,
                      ToHost(comm, Tree::List(std::move(storages))));
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const Block& block = blocks_[i];
    TC_ASSIGN_OR_RETURN(std::string now,
                        host.leaves()[i].get_if<Tensor>()->ToBytes());
    const bool is_out = !now.empty() && written.contains(block.view.data());
    if (is_out) {
      const int64_t size = DTypeSize(block.view.dtype());
      ForEachRun(block.view.shape(), block.strides, size, block.offset,
                 [&](int64_t at, int64_t bytes) {
                   block.image.copy(&now[at], bytes, at);
                 });
    }
    if (now == block.image) continue;
    return absl::DataLossError(
        absl::StrCat(is_out ? "a gap in" : "the memory of", " tensor number ",
                     i, ", ", block.view.ToString(), " with strides ",
                     ShapeToString(block.strides), ", was written"));
  }
  return absl::OkStatus();
}

bool Placed::Contains(const Tensor& tensor) const {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data());
  return std::any_of(blocks_.begin(), blocks_.end(), [&](const Block& block) {
    return address - reinterpret_cast<uintptr_t>(block.storage.data()) <
           block.image.size();
  });
}

absl::StatusOr<Value> Read(Communicator& comm, const Tree& tree) {
  TC_ASSIGN_OR_RETURN(const Tree host, ToHost(comm, tree));
  return FromHostTree(host);
}

}  // namespace treecomm::model
