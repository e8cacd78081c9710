// Turns a batch into the table of one launch: picks each copy's word size and
// form, and counts tiles. Pure host code.

#ifndef TREECOMM_BACKENDS_NCCL_KERNELS_TABLE_BUILDER_H_
#define TREECOMM_BACKENDS_NCCL_KERNELS_TABLE_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/backends/nccl/kernels/table.h"
#include "treecomm/core/backend/copy_batch.h"
#include "treecomm/core/backend/reduce_batch.h"

namespace treecomm::internal::gpu {

struct Table {
  Kernel kernel;
  // Ready to launch if `overflow` is empty. Otherwise `overflow` is the table,
  // and `args.table` must be pointed at a copy in device memory.
  KernelArgs args;
  std::vector<std::byte> overflow;
};

// A copy of more than `max_units` words becomes several tasks, so that the
// kernel can index with 32 bits.
absl::StatusOr<Table> BuildTable(const CopyBatch& batch,
                                 int64_t max_units = int64_t{1} << 30);
absl::StatusOr<Table> BuildTable(const ReduceBatch& batch);

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_KERNELS_TABLE_BUILDER_H_
