// Checks of a status, for the simulator's tests.

#ifndef TREECOMM_SIM_TEST_UTIL_H_
#define TREECOMM_SIM_TEST_UTIL_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "gtest/gtest.h"

namespace treecomm::internal {

// Whether `status` has this code, and each of `phrases` in its message.
inline testing::AssertionResult Reports(
    const absl::Status& status, absl::StatusCode code,
    const std::vector<std::string_view>& phrases) {
  if (status.code() != code) {
    return testing::AssertionFailure() << "not " << code << ": " << status;
  }
  for (std::string_view phrase : phrases) {
    if (!absl::StrContains(status.message(), phrase)) {
      return testing::AssertionFailure()
             << "no \"" << phrase << "\" in " << status;
    }
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult IsOk(const absl::Status& status) {
  return Reports(status, absl::StatusCode::kOk, {});
}

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_TEST_UTIL_H_
