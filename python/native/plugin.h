// The backends that need a vendor's library are shared libraries of their own,
// so that importing treecomm loads none of those. Each exports one function,
// which stores its result in its last argument. They know nothing of Python.

#ifndef TREECOMM_PYTHON_NATIVE_PLUGIN_H_
#define TREECOMM_PYTHON_NATIVE_PLUGIN_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/runtime/communicator.h"

namespace treecomm::python {

// As in NcclOptions and CreateNcclCommunicator.
struct NcclRequest {
  int rank;
  int size;
  int gpu;
  CommunicatorOptions options;
  absl::FunctionRef<absl::Status(absl::Span<std::byte> id)> share_id;
  std::function<void*(int gpu)> stream;
  std::function<absl::StatusOr<std::shared_ptr<void>>(int gpu, int64_t bytes,
                                                      void* stream)>
      allocate;
  std::unique_ptr<Transport> control;  // May be null.
};

extern "C" {

// `handle` is an MPI_Comm as Fortran has it, or else the world is meant.
void TreecommOpenMpi(const std::optional<int>& handle,
                     const absl::Duration& timeout,
                     absl::StatusOr<std::unique_ptr<Transport>>& result);

void TreecommOpenNccl(NcclRequest& request,
                      absl::StatusOr<Communicator>& result);

}  // extern "C"

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_PLUGIN_H_
