// One value in a tree: a tensor, or a plain value.
//
//   Leaf leaf = 0.5;
//   if (const double* value = leaf.get_if<double>()) ...

#ifndef TREECOMM_CORE_TREE_LEAF_H_
#define TREECOMM_CORE_TREE_LEAF_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "treecomm/core/tensor/tensor.h"

namespace treecomm {

// Binary data, as opposed to text.
struct Bytes {
  friend bool operator==(const Bytes&, const Bytes&) = default;

  std::string data;
};

// An object that treecomm cannot read. It passes through operations in which it
// stays on its rank, and is an error in those where it would travel.
struct Opaque {
  friend bool operator==(const Opaque&, const Opaque&) = default;

  std::shared_ptr<const void> object;
  std::string type_name;  // For that error.
};

class Leaf {
 public:
  // The numbers are part of the wire format.
  enum class Kind : uint8_t {
    kNull,
    kBool,
    kInt,
    kDouble,
    kString,
    kBytes,
    kOpaque,
    kTensor,
  };

  // NOLINTBEGIN(google-explicit-constructor): leaves are written as literals.
  Leaf() = default;
  Leaf(std::nullptr_t) {}
  template <std::same_as<bool> T>
  Leaf(T value) : value_(value) {}
  // A uint64_t needs a cast, since it may not fit.
  template <std::integral T>
    requires(!std::same_as<T, bool> && (std::is_signed_v<T> || sizeof(T) < 8))
  Leaf(T value) : value_(static_cast<int64_t>(value)) {}
  template <std::floating_point T>
  Leaf(T value) : value_(static_cast<double>(value)) {}
  Leaf(std::string text) : value_(std::move(text)) {}
  Leaf(std::string_view text) : value_(std::string(text)) {}
  Leaf(const char* text) : value_(std::string(text)) {}
  Leaf(Bytes bytes) : value_(std::move(bytes)) {}
  Leaf(Opaque object) : value_(std::move(object)) {}
  Leaf(Tensor tensor) : value_(std::move(tensor)) {}
  // NOLINTEND(google-explicit-constructor)

  // Constructs a T in place.
  template <typename T, typename... Args>
  explicit Leaf(std::in_place_type_t<T> type, Args&&... args)
      : value_(type, std::forward<Args>(args)...) {}

  Kind kind() const { return static_cast<Kind>(value_.index()); }
  bool is_null() const { return kind() == Kind::kNull; }

  // The value if it is a T, and null otherwise. T is bool, int64_t, double,
  // std::string, Bytes, Opaque or Tensor.
  template <typename T>
  const T* get_if() const {
    return std::get_if<T>(&value_);
  }
  template <typename T>
  T* get_if() {
    return std::get_if<T>(&value_);
  }

  // Replaces the value with a T that is constructed in place.
  template <typename T, typename... Args>
  T& emplace(Args&&... args) {
    return value_.emplace<T>(std::forward<Args>(args)...);
  }

  // A plain value as it would be typed, and a tensor as "f32[2,3]".
  std::string ToString() const;

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, Bytes,
               Opaque, Tensor>
      value_;
};

// "null", "bool", "int", "double", "string", "bytes", "object" or "tensor".
std::string_view LeafKindName(Leaf::Kind kind);

}  // namespace treecomm

#endif  // TREECOMM_CORE_TREE_LEAF_H_
