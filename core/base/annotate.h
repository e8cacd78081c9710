// Adds context to an error.

#ifndef TREECOMM_CORE_BASE_ANNOTATE_H_
#define TREECOMM_CORE_BASE_ANNOTATE_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace treecomm::internal {

// "context: message", with the same code. OK stays OK.
inline absl::Status Annotate(std::string_view context,
                             const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_BASE_ANNOTATE_H_
