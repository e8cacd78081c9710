// A batch of strided copies for a Device, as plain data.
//
//   CopyBatch batch;
//   batch.Add(src, dst, 4096);
//   batch.AddStrided(src, dst, 4, {{rows, 4, 4 * cols}, {cols, 4 * rows, 4}});
//
// The copies of a batch may run in any order: none writes what another reads or
// writes. Addresses and strides have any alignment.

#ifndef TREECOMM_CORE_BACKEND_COPY_BATCH_H_
#define TREECOMM_CORE_BACKEND_COPY_BATCH_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/tensor/dtype.h"

namespace treecomm {

// Strides are in bytes.
struct CopyDim {
  int64_t size;
  int64_t src_stride;
  int64_t dst_stride;
};

// For every index of its dims, copies `run_bytes` adjacent bytes.
struct Copy {
  const std::byte* src;
  std::byte* dst;
  int64_t run_bytes;  // Positive.
  uint32_t first_dim;
  uint32_t num_dims;  // Zero for one plain run; never above 46.
};

// For every index of its dims, converts `count` adjacent elements between two
// dtypes that are IsFloat. Only a Device that `can_cast` is given one.
//
// The bits are PyTorch's. A value is rounded to nearest even: to f32 first, and
// then to `to`. Overflow gives infinity, or the largest number in f8e4m3fn.
// Subnormals are kept, and NaNs are stored as reduce_batch.h says.
struct Cast {
  const std::byte* src;
  std::byte* dst;
  int64_t count;  // Positive.
  uint32_t first_dim;
  uint32_t num_dims;
  DType from;
  DType to;
};

class CopyBatch {
 public:
  // Adds `bytes` adjacent bytes.
  void Add(const std::byte* src, std::byte* dst, int64_t bytes) {
    if (bytes > 0) copies_.push_back({src, dst, bytes, 0, 0});
  }

  // Adds a box of elements, in its simplest form: dims of size one are dropped,
  // the rest are ordered by falling `dst_stride`, which is made positive, and
  // dims that are contiguous on both sides are merged.
  void AddStrided(const std::byte* src, std::byte* dst, int64_t element_bytes,
                  absl::Span<const CopyDim> dims);

  // The same between dtypes that may differ. If they do, it adds a Cast.
  void AddElements(const std::byte* src, DType from, std::byte* dst, DType to,
                   absl::Span<const CopyDim> dims);

  bool empty() const { return copies_.empty() && casts_.empty(); }
  absl::Span<const Copy> copies() const { return copies_; }
  // The dims of one of the copies, outermost first. Each has two or more steps.
  absl::Span<const CopyDim> dims(const Copy& copy) const {
    return {dims_.data() + copy.first_dim, copy.num_dims};
  }

  absl::Span<const Cast> casts() const { return casts_; }
  absl::Span<const CopyDim> dims(const Cast& cast) const {
    return {dims_.data() + cast.first_dim, cast.num_dims};
  }

  // Keeps the capacity.
  void Clear() {
    copies_.clear();
    casts_.clear();
    dims_.clear();
  }

 private:
  // Appends the simplest form of `dims`, and moves the addresses to its start.
  // Returns how many adjacent elements that leaves in a run, or zero for none.
  int64_t AddDims(const std::byte*& src, int64_t src_size, std::byte*& dst,
                  int64_t dst_size, absl::Span<const CopyDim> dims);

  std::vector<Copy> copies_;
  std::vector<Cast> casts_;
  std::vector<CopyDim> dims_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_BACKEND_COPY_BATCH_H_
