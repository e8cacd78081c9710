// Where a tensor's elements are.

#ifndef TREECOMM_CORE_TENSOR_LOCATION_H_
#define TREECOMM_CORE_TENSOR_LOCATION_H_

#include <cstdint>
#include <string>

namespace treecomm {

struct Location {
  enum class Kind : int16_t {
    kHost,
    kCuda,
    kNowhere,  // The tensor has a dtype and a shape, but no elements.
  };

  static constexpr Location Host() { return {}; }
  static constexpr Location Cuda(int index) {
    return {Kind::kCuda, static_cast<int16_t>(index)};
  }
  static constexpr Location Nowhere() { return {Kind::kNowhere, 0}; }

  constexpr bool is_host() const { return kind == Kind::kHost; }

  // "host", "cuda:0" or "nowhere".
  std::string ToString() const {
    if (kind == Kind::kCuda) return "cuda:" + std::to_string(index);
    return is_host() ? "host" : "nowhere";
  }

  friend constexpr bool operator==(Location, Location) = default;

  Kind kind = Kind::kHost;
  int16_t index = 0;  // The GPU's ordinal in this process.
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_TENSOR_LOCATION_H_
