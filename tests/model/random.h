// Random numbers that are the same on every platform and in every process,
// which those of <random>'s distributions are not.
//
//   Random random(seed);
//   int64_t size = random.Between(0, 8);

#ifndef TREECOMM_TESTS_MODEL_RANDOM_H_
#define TREECOMM_TESTS_MODEL_RANDOM_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

namespace treecomm::model {

// SplitMix64. Draw in separate statements: compilers differ in the order in
// which they evaluate arguments.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  explicit Random(std::string_view seed) {
    for (const char c : seed) state_ = Next() ^ static_cast<uint8_t>(c);
  }

  uint64_t Next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  // From 0 to `count` - 1.
  int Below(size_t count) { return static_cast<int>(Next() % count); }
  // Both ends included.
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(Next() % (high - low + 1));
  }
  bool OneIn(int count) { return Below(count) == 0; }
  // In [0, 1).
  double Fraction() { return static_cast<double>(Next() >> 11) * 0x1p-53; }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

  std::vector<int> Permutation(size_t count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = count; i > 1; --i) std::swap(order[i - 1], order[Below(i)]);
    return order;
  }

 private:
  uint64_t state_ = 0;
};

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_RANDOM_H_
