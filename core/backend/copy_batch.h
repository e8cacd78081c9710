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

  bool empty() const { return copies_.empty(); }
  absl::Span<const Copy> copies() const { return copies_; }
  // The dims of one of the copies, outermost first. Each has two or more steps.
  absl::Span<const CopyDim> dims(const Copy& copy) const {
    return {dims_.data() + copy.first_dim, copy.num_dims};
  }

  // Keeps the capacity.
  void Clear() {
    copies_.clear();
    dims_.clear();
  }

 private:
  std::vector<Copy> copies_;
  std::vector<CopyDim> dims_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_BACKEND_COPY_BATCH_H_
