// The pieces of a message, for a transport that copies them in and out itself.
// It holds addresses alone, so it outlives the plan and the Tensor objects.

#ifndef TREECOMM_CORE_EXEC_SCATTERED_PIECES_H_
#define TREECOMM_CORE_EXEC_SCATTERED_PIECES_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "treecomm/core/backend/copy_batch.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/exec/box_view.h"

namespace treecomm::internal {

class ScatteredPieces final : public ScatteredBytes {
 public:
  // Makes it empty, and keeps its capacity. `host` runs the strided copies.
  void Reset(Device& host);

  // Each appends `bytes` to the message: those at `data`, which is null for
  // padding, or those from `offset` on in a view.
  void Add(std::byte* data, int64_t bytes);
  void Add(const BoxView& view, int64_t offset, int64_t bytes);

  void Read(int64_t offset, int64_t bytes, std::byte* to) const override;
  void Write(int64_t offset, int64_t bytes,
             const std::byte* from) const override;

 private:
  static constexpr int kNoView = -1;

  struct Part {
    int64_t end;  // In the message.
    std::byte* data;
    int64_t view_offset;
    int view;  // In `views_`.
  };

  int64_t size() const { return parts_.empty() ? 0 : parts_.back().end; }
  void Copy(int64_t offset, int64_t bytes, std::byte* flat, bool to_flat) const;

  Device* host_ = nullptr;
  std::vector<Part> parts_;
  std::vector<BoxView> views_;
  mutable CopyBatch copies_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_EXEC_SCATTERED_PIECES_H_
