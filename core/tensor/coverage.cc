#include "treecomm/core/tensor/coverage.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <vector>

namespace treecomm::internal {
namespace {

// Walks a tensor's runs of adjacent bytes, by rising address.
class Runs {
 public:
  explicit Runs(const Tensor& tensor)
      : tensor_(&tensor),
        begin_(reinterpret_cast<intptr_t>(tensor.data())),
        bytes_(DTypeSize(tensor.dtype())) {
    const Dims strides = tensor.strides();
    for (int d = 0; d < tensor.ndim(); ++d) {
      const int64_t size = tensor.shape()[d];
      const int64_t stride = strides[d] * DTypeSize(tensor.dtype());
      if (size == 1 || stride == 0) continue;
      if (stride < 0) begin_ += (size - 1) * stride;
      dims_.push_back({size, std::abs(stride), d, stride < 0});
    }
    std::ranges::sort(dims_, {}, &Dim::stride);
    for (; inner_ < dims_.size() && dims_[inner_].stride == bytes_; ++inner_) {
      bytes_ *= dims_[inner_].size;
    }
    lowest_ = begin_;
  }

  int64_t begin() const { return begin_; }
  int64_t end() const { return begin_ + bytes_; }
  bool is_only_run() const { return inner_ == dims_.size(); }

  // Just past the tensor's highest byte.
  int64_t limit() const {
    int64_t limit = lowest_ + DTypeSize(tensor_->dtype());
    for (const Dim& dim : dims_) limit += (dim.size - 1) * dim.stride;
    return limit;
  }

  // False after the last run.
  bool Next() {
    for (size_t d = inner_; d < dims_.size(); ++d) {
      Dim& dim = dims_[d];
      begin_ += dim.stride;
      if (++dim.index < dim.size) return true;
      begin_ -= dim.size * dim.stride;
      dim.index = 0;
    }
    return false;
  }

  Dims IndexOf(int64_t address) const {
    Dims index(tensor_->ndim());
    int64_t offset = address - lowest_;
    for (size_t d = dims_.size(); d-- > 0;) {
      const Dim& dim = dims_[d];
      const int64_t steps = std::min(offset / dim.stride, dim.size - 1);
      index[dim.number] = dim.is_reversed ? dim.size - 1 - steps : steps;
      offset -= steps * dim.stride;
    }
    return index;
  }

 private:
  struct Dim {
    int64_t size;
    int64_t stride;
    int number;
    bool is_reversed;
    int64_t index = 0;
  };

  const Tensor* tensor_;
  int64_t begin_;
  int64_t bytes_;
  int64_t lowest_;
  std::vector<Dim> dims_;  // By rising stride.
  size_t inner_ = 0;       // How many of them lie within a run.
};

}  // namespace

std::optional<Gap> FindGap(const Tensor& whole, TensorTable views) {
  Runs needed(whole);
  std::vector<Runs> heap;
  int64_t within = 0;
  for (const Tensor* view : views) {
    const Runs& runs = heap.emplace_back(*view);
    if (runs.begin() >= needed.begin() && runs.limit() <= needed.end()) {
      within += view->num_bytes();
    }
  }
  // Counting spares the walk, whose runs may be single elements.
  if (needed.is_only_run() && within == needed.end() - needed.begin()) {
    return std::nullopt;
  }

  std::ranges::make_heap(heap, std::greater(), &Runs::begin);
  int64_t covered = 0;  // Up to here.
  do {
    for (covered = std::max(covered, needed.begin()); covered < needed.end();) {
      if (heap.empty() || heap[0].begin() > covered) {
        const int64_t end = heap.empty()
                                ? needed.end()
                                : std::min(needed.end(), heap[0].begin());
        return Gap{needed.IndexOf(covered), needed.IndexOf(end - 1)};
      }
      covered = std::max(covered, heap[0].end());
      std::ranges::pop_heap(heap, std::greater(), &Runs::begin);
      if (heap.back().Next()) {
        std::ranges::push_heap(heap, std::greater(), &Runs::begin);
      } else {
        heap.pop_back();
      }
    }
  } while (needed.Next());
  return std::nullopt;
}

}  // namespace treecomm::internal
