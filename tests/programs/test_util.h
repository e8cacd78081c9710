// For the tests in which a program that is wrong on purpose must be found out.

#ifndef TREECOMM_TESTS_PROGRAMS_TEST_UTIL_H_
#define TREECOMM_TESTS_PROGRAMS_TEST_UTIL_H_

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "treecomm/tests/model/call.h"

namespace treecomm::model {

// A call of two ranks that both pass `value`.
inline Call Both(Call call, const Value& value) {
  return WithInputs(std::move(call), 2, [&](int) { return value; });
}

inline testing::AssertionResult Finds(const absl::Status& status,
                                      std::string_view words) {
  return testing::AssertionResult(absl::StrContains(status.message(), words))
         << status;
}

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_PROGRAMS_TEST_UTIL_H_
