// Early returns for absl::Status and absl::StatusOr.

#ifndef TREECOMM_CORE_BASE_STATUS_MACROS_H_
#define TREECOMM_CORE_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define TC_RETURN_IF_ERROR(...)                                               \
  do {                                                                        \
    if (absl::Status tc_status = (__VA_ARGS__); !tc_status.ok()) [[unlikely]] \
      return tc_status;                                                       \
  } while (false)

// TC_ASSIGN_OR_RETURN(Tree tree, Decode(bytes));
#define TC_ASSIGN_OR_RETURN(lhs, ...) \
  TC_ASSIGN_OR_RETURN_AS(TC_JOIN(tc_result_, __LINE__), lhs, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `lhs` may be a declaration.
#define TC_ASSIGN_OR_RETURN_AS(result, lhs, ...) \
  auto result = (__VA_ARGS__);                   \
  if (!result.ok()) [[unlikely]]                 \
    return std::move(result).status();           \
  lhs = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define TC_JOIN(a, b) TC_JOIN_EXPANDED(a, b)
#define TC_JOIN_EXPANDED(a, b) a##b

#endif  // TREECOMM_CORE_BASE_STATUS_MACROS_H_
