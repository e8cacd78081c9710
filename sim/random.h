// Random numbers that are the same on every platform.

#ifndef TREECOMM_SIM_RANDOM_H_
#define TREECOMM_SIM_RANDOM_H_

#include <cstdint>

namespace treecomm::internal {

// Number `index` of the SplitMix64 sequence that starts from `seed`.
constexpr uint64_t Draw(uint64_t seed, uint64_t index) {
  uint64_t x = seed + (index + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_RANDOM_H_
