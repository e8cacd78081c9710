#include "treecomm/bench/workloads/values.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::bench {
namespace {

// Enough to tell any misplaced word from the right one.
uint64_t Scramble(uint64_t stream, uint64_t index) {
  uint64_t x = ((stream << 40) + index + 1) * 0x9e3779b97f4a7c15;
  x ^= x >> 29;
  return x * 0xbf58476d1ce4e5b9;
}

// Calls `fill` with a new tensor and its number for each leaf of `spec`.
absl::StatusOr<Tree> Fill(
    const Tree& spec, absl::FunctionRef<void(const Tensor&, uint64_t)> fill) {
  uint64_t leaf = 0;
  return MapTensors(spec, [&](const Tensor& like) {
    absl::StatusOr<Tensor> tensor = Tensor::Zeros(like.dtype(), like.shape());
    if (tensor.ok()) fill(*tensor, leaf++);
    return tensor;
  });
}

// Each element is `factor` times a number up to 127, plus `sign` times one from
// 1 to 32 that depends on `pair`.
absl::StatusOr<Tree> Integers(const Tree& spec, int factor, int sign,
                              int pair) {
  return Fill(spec, [=](const Tensor& tensor, uint64_t leaf) {
    const int64_t count = tensor.num_elements();
    const bool is_f32 = tensor.dtype() == DType::kF32;
    void* const data = tensor.mutable_data();
    for (int64_t i = 0; i < count; ++i) {
      const int bits = static_cast<int>(Scramble(leaf, i) >> 52);
      const auto value = static_cast<float>(factor * (bits >> 5) +
                                            sign * (1 + ((bits + pair) & 31)));
      if (is_f32) {
        static_cast<float*>(data)[i] = value;
      } else {
        static_cast<uint16_t*>(data)[i] = std::bit_cast<uint32_t>(value) >> 16;
      }
    }
  });
}

absl::StatusOr<bool> SameTensor(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.num_bytes() == 0) return true;
  if (a.is_contiguous() && b.is_contiguous()) {
    return std::memcmp(a.data(), b.data(), a.num_bytes()) == 0;
  }
  TC_ASSIGN_OR_RETURN(const std::string a_bytes, a.ToBytes());
  TC_ASSIGN_OR_RETURN(const std::string b_bytes, b.ToBytes());
  return a_bytes == b_bytes;
}

}  // namespace

Tree Spec(DType dtype, Shape shape) {
  absl::StatusOr<Tensor> tensor = Tensor::Spec(dtype, shape);
  return tensor.ok() ? Tree(*std::move(tensor))
                     : Tree::Dict()[tensor.status().message()];
}

Tree VectorsSpec(int64_t leaves, int64_t bytes) {
  const int64_t elements = bytes / 4;
  std::vector<Tree> items;
  for (int64_t i = 0; i < leaves; ++i) {
    items.push_back(Spec(DType::kF32, {(elements + i) / leaves}));
  }
  return Tree::List(std::move(items));
}

Tree StateDictSpec(int shrink) {
  const int64_t width = Shrunk(640, shrink);
  std::vector<std::pair<Key, Tree>> items;
  const auto add = [&](const std::string& name, Shape shape) {
    items.emplace_back(name, Spec(DType::kBF16, shape));
  };
  const auto add_with_bias = [&](const std::string& name, Shape shape) {
    add(name + ".weight", shape);
    add(name + ".bias", {shape[0]});
  };
  add("embedding.weight", {Shrunk(10688, shrink), width});
  for (int i = 0; i < 24; ++i) {
    const std::string layer = absl::StrCat("layers.", i, ".");
    add_with_bias(layer + "norm1", {width});
    add_with_bias(layer + "attention.qkv", {3 * width, width});
    add_with_bias(layer + "attention.out", {width, width});
    add_with_bias(layer + "norm2", {width});
    add_with_bias(layer + "mlp.up", {4 * width, width});
    add_with_bias(layer + "mlp.down", {width, 4 * width});
  }
  add("norm.weight", {width});
  return Tree::Dict(std::move(items));
}

absl::StatusOr<Tree> MapTensors(
    const Tree& tree,
    absl::FunctionRef<absl::StatusOr<Tensor>(const Tensor&)> function) {
  TC_RETURN_IF_ERROR(tree.status());
  std::vector<Leaf> leaves;
  leaves.reserve(tree.leaves().size());
  for (const Leaf& leaf : tree.leaves()) {
    TC_ASSIGN_OR_RETURN(Tensor tensor, function(TensorOf(leaf)));
    leaves.emplace_back(std::move(tensor));
  }
  return tree.WithLeaves(std::move(leaves));
}

absl::StatusOr<Tree> InDeviceMemory(Communicator& comm, const Tree& tree) {
  if (!comm.location().is_host()) return ToDevice(comm, tree);
  return MapTensors(tree, [&](const Tensor& tensor) -> absl::StatusOr<Tensor> {
    if (tensor.num_bytes() == 0 || !tensor.is_contiguous()) return tensor;
    TC_ASSIGN_OR_RETURN(const Buffer buffer,
                        comm.device().Allocate(tensor.num_bytes()));
    std::memcpy(buffer.get(), tensor.data(), tensor.num_bytes());
    return Tensor::Wrap(buffer.get(), tensor.dtype(), tensor.shape(),
                        {.owner = buffer});
  });
}

absl::StatusOr<Tree> RandomBits(const Tree& spec, int seed) {
  return Fill(spec, [=](const Tensor& tensor, uint64_t leaf) {
    const uint64_t mask =
        tensor.dtype() == DType::kBool ? 0x0101010101010101 : ~uint64_t{0};
    const uint64_t stream = Scramble(seed, leaf) >> 40;
    auto* const data = static_cast<std::byte*>(tensor.mutable_data());
    const int64_t bytes = tensor.num_bytes();
    for (int64_t at = 0; at < bytes; at += 8) {
      const uint64_t word = std::rotr(Scramble(stream, at), 32) & mask;
      if (at + 8 <= bytes) {
        std::memcpy(data + at, &word, 8);
      } else {
        std::memcpy(data + at, &word, bytes - at);
      }
    }
  });
}

absl::StatusOr<Tree> Summands(const Tree& spec, int rank, int ranks) {
  // Neighbours differ from the mean in opposite directions.
  const int sign = rank % 2 == 1 ? -1 : rank + 1 < ranks ? 1 : 0;
  return Integers(spec, 1, sign, rank / 2);
}

absl::StatusOr<Tree> Multiples(const Tree& spec, int factor) {
  return Integers(spec, factor, 0, 0);
}

absl::Status ExpectSame(const Tree& actual, const Tree& expected) {
  const std::vector<Path> paths = expected.paths();
  if (actual.paths() != paths) {
    return absl::InternalError("the result has the wrong keys");
  }
  for (size_t i = 0; i < paths.size(); ++i) {
    const Tensor* tensor = actual.leaves()[i].get_if<Tensor>();
    bool same = false;
    if (tensor != nullptr) {
      TC_ASSIGN_OR_RETURN(same,
                          SameTensor(*tensor, TensorOf(expected.leaves()[i])));
    }
    if (!same) {
      return absl::InternalError(
          absl::StrCat("the result is wrong at ", PathToString(paths[i])));
    }
  }
  return absl::OkStatus();
}

}  // namespace treecomm::bench
