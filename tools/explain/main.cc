// Shows the plan of a Reshard. docs/explain.md is its manual.
//
//   tools/bazel run //tools:explain -- 'bf16[4096,4096]' 8:S0 2x4:R,S1

#include <cstdlib>
#include <iostream>
#include <vector>

#include "treecomm/tools/explain/command.h"

int main(int argc, char** argv) {
  // `bazel run` starts a program elsewhere, and says here where it was called.
  const char* directory = std::getenv("BUILD_WORKING_DIRECTORY");
  const absl::StatusOr<std::string> output = treecomm::explain::RunCommand(
      std::vector<std::string_view>(argv + 1, argv + argc),
      directory ? directory : "");
  if (!output.ok()) {
    std::cerr << "explain: " << output.status().message() << "\n";
    return 1;
  }
  return (std::cout << *output).flush() ? 0 : 1;
}
