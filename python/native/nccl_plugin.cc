#include <utility>

#include "treecomm/backends/nccl/nccl_backend.h"
#include "treecomm/python/native/plugin.h"

namespace treecomm::python {

void TreecommOpenNccl(NcclRequest& request,
                      absl::StatusOr<Communicator>& result) {
  result = CreateNcclCommunicator(request.rank, request.size, request.share_id,
                                  {.communicator = request.options,
                                   .gpu = request.gpu,
                                   .stream = request.stream,
                                   .allocate = request.allocate,
                                   .waits_for_previous_stream = false,
                                   .one_dtype_per_block = true},
                                  std::move(request.control));
}

}  // namespace treecomm::python
