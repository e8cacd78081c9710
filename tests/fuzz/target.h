// What a fuzz target is: a source of good inputs, and properties that must hold
// for any input. libFuzzer runs one for minutes, and parsers_test for a moment.

#ifndef TREECOMM_TESTS_FUZZ_TARGET_H_
#define TREECOMM_TESTS_FUZZ_TARGET_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "treecomm/tests/model/random.h"

namespace treecomm::fuzz {

struct Target {
  // An input that the parser must accept.
  std::string (*generate)(model::Random& random);
  // Whether the parser accepts `input`, or the property that it breaks.
  absl::StatusOr<bool> (*check)(std::string_view input);
};

extern const Target kWire;
extern const Target kNotation;
extern const Target kSafetensors;

}  // namespace treecomm::fuzz

// Leaves a check if a property does not hold.
#define TC_PROPERTY(condition) \
  if (!(condition)) return absl::InternalError("not true: " #condition)

#endif  // TREECOMM_TESTS_FUZZ_TARGET_H_
