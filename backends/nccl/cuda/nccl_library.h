// NcclApi on libnccl.so.2, which is opened at run time.

#ifndef TREECOMM_BACKENDS_NCCL_CUDA_NCCL_LIBRARY_H_
#define TREECOMM_BACKENDS_NCCL_CUDA_NCCL_LIBRARY_H_

#include <memory>

#include "treecomm/backends/nccl/vendor.h"

namespace treecomm::internal::gpu {

// Its Load takes the copy that the process already has, since two must not
// meet. Otherwise it takes $TREECOMM_NCCL_LIBRARY if that is set, or else the
// one on the dynamic loader's path.
std::shared_ptr<NcclApi> CreateNcclLibrary();

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_CUDA_NCCL_LIBRARY_H_
