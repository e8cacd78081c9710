// Where the bytes of a plan's piece lie in an actual tensor.

#ifndef TREECOMM_CORE_EXEC_BOX_VIEW_H_
#define TREECOMM_CORE_EXEC_BOX_VIEW_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "treecomm/core/backend/copy_batch.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/tensor/tensor_access.h"

namespace treecomm::internal {

// A tensor, or a box in it, with strides in bytes.
class BoxView {
 public:
  // `box` has an interval for each dim, or is null for the whole tensor. With
  // a `cast`, offsets, sizes and flat buffers are in that dtype.
  BoxView(const Tensor& tensor, const Interval* box,
          std::optional<DType> cast = {});

  std::byte* data() const { return data_; }
  bool is_contiguous() const;

  // Copy `bytes` from `offset` on, in row-major order, to or from a flat
  // buffer.
  void Pack(int64_t offset, int64_t bytes, std::byte* flat,
            CopyBatch& batch) const;
  void Unpack(int64_t offset, int64_t bytes, std::byte* flat,
              CopyBatch& batch) const;

  // The same to those bytes of a view of the same shape.
  void CopyTo(const BoxView& dst, int64_t offset, int64_t bytes,
              CopyBatch& batch) const;

 private:
  struct Dim {
    int64_t size;
    int64_t stride;
  };
  class RangeCopier;

  // The same shape in row-major order.
  BoxView Flat() const;

  std::byte* data_;
  DType dtype_;
  DType flat_dtype_;
  int64_t bytes_;
  absl::InlinedVector<Dim, 6> dims_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_EXEC_BOX_VIEW_H_
