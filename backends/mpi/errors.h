// MPI's error codes as statuses.

#ifndef TREECOMM_BACKENDS_MPI_ERRORS_H_
#define TREECOMM_BACKENDS_MPI_ERRORS_H_

#include <mpi.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace treecomm::internal::mpi {

// OK, or Aborted with what failed and MPI's own words.
inline absl::Status MpiStatus(int code, std::string_view what) {
  if (code == MPI_SUCCESS) return absl::OkStatus();
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  if (MPI_Error_string(code, text, &length) != MPI_SUCCESS) length = 0;
  return absl::AbortedError(absl::StrCat(what, " failed with MPI error ", code,
                                         ": ", std::string_view(text, length)));
}

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_ERRORS_H_
