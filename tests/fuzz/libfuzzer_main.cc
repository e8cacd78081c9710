// Runs the target that TC_FUZZ_TARGET names, by default the wire's, under
// libFuzzer. Generated inputs take the place of a seed corpus.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "treecomm/tests/fuzz/target.h"

#ifndef TC_FUZZ_TARGET
#define TC_FUZZ_TARGET kWire
#endif

using treecomm::fuzz::TC_FUZZ_TARGET;

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                          size_t max_size, unsigned seed) {
  treecomm::model::Random random(seed);
  if (!random.OneIn(64)) return LLVMFuzzerMutate(data, size, max_size);
  return TC_FUZZ_TARGET.generate(random).copy(reinterpret_cast<char*>(data),
                                              max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::StatusOr<bool> accepted =
      TC_FUZZ_TARGET.check({reinterpret_cast<const char*>(data), size});
  if (!accepted.ok()) {
    std::fprintf(stderr, "%s\n", accepted.status().ToString().c_str());
    std::abort();
  }
  return 0;
}
