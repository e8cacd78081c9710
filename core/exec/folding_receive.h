// A receive that is reduced with this rank's own operand as it arrives,
// straight from the transport's buffer. It takes the place of a receive into
// scratch and of the fold of two sources that would follow.

#ifndef TREECOMM_CORE_EXEC_FOLDING_RECEIVE_H_
#define TREECOMM_CORE_EXEC_FOLDING_RECEIVE_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "treecomm/core/backend/device.h"
#include "treecomm/core/backend/reduce_batch.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal {

class FoldingReceive final : public ScatteredBytes {
 public:
  // As for ReduceBatch::Add. The source at `arriving` is the message.
  struct Fold {
    DType dtype;
    ReduceOp op;
    std::array<ReduceSource, 2> sources;
    int arriving;
    std::byte* dst;
    double divisor;
  };

  void Reset(Device& host, const Fold& fold) {
    host_ = &host;
    fold_ = fold;
  }

  // Only a broadcast is passed on.
  void Read(int64_t, int64_t, std::byte*) const override {}

  void Write(int64_t offset, int64_t bytes,
             const std::byte* from) const override {
    if (bytes == 0) return;
    std::array<ReduceSource, 2> sources = fold_.sources;
    sources[fold_.arriving].data = from;
    sources[1 - fold_.arriving].data += offset;
    const int64_t size = DTypeSize(fold_.dtype);
    const int64_t out_size = DTypeSize(ReducedDType(fold_.dtype, fold_.op));
    batch_.Clear();
    batch_.Add(fold_.dtype, fold_.op, bytes / size, sources,
               fold_.dst + offset / size * out_size, fold_.divisor);
    // A reduction in host memory cannot fail.
    host_->Run(batch_).IgnoreError();
  }

 private:
  Device* host_ = nullptr;
  Fold fold_ = {};
  mutable ReduceBatch batch_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_EXEC_FOLDING_RECEIVE_H_
