// The instruction sets for which vector loops are compiled. Include it before
// Highway.

#ifndef TREECOMM_BACKENDS_HOST_VECTOR_TARGETS_H_
#define TREECOMM_BACKENDS_HOST_VECTOR_TARGETS_H_

// That leaves SSE2, AVX2 and AVX-512 on x86, and NEON on Arm. The loops wait
// for memory, so further targets would only cost compile time.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS                                           \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | \
   HWY_ALL_SVE | HWY_NEON_BF16 | HWY_RVV)
#endif

#endif  // TREECOMM_BACKENDS_HOST_VECTOR_TARGETS_H_
