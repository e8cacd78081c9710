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
  Leaf() {}  // NOLINT(modernize-use-equals-default): a union forbids it.
  Leaf(std::nullptr_t) {}
  template <std::same_as<bool> T>
  Leaf(T value) : kind_(Kind::kBool), bool_(value) {}
  // A uint64_t needs a cast, since it may not fit.
  template <std::integral T>
    requires(!std::same_as<T, bool> && (std::is_signed_v<T> || sizeof(T) < 8))
  Leaf(T value) : kind_(Kind::kInt), int_(static_cast<int64_t>(value)) {}
  template <std::floating_point T>
  Leaf(T value) : kind_(Kind::kDouble), double_(static_cast<double>(value)) {}
  Leaf(std::string text) : kind_(Kind::kString), string_(std::move(text)) {}
  Leaf(std::string_view text) : Leaf(std::string(text)) {}
  Leaf(const char* text) : Leaf(std::string(text)) {}
  Leaf(Bytes bytes) : kind_(Kind::kBytes), bytes_(std::move(bytes)) {}
  Leaf(Opaque object) : kind_(Kind::kOpaque), opaque_(std::move(object)) {}
  Leaf(Tensor tensor) : kind_(Kind::kTensor), tensor_(std::move(tensor)) {}
  // NOLINTEND(google-explicit-constructor)

  // Constructs a tensor in place.
  template <typename... Args>
  explicit Leaf(std::in_place_type_t<Tensor>, Args&&... args)
      : kind_(Kind::kTensor), tensor_(std::forward<Args>(args)...) {}

  Leaf(const Leaf& other);
  Leaf(Leaf&& other) noexcept;
  Leaf& operator=(const Leaf& other);
  Leaf& operator=(Leaf&& other) noexcept;
  ~Leaf() {
    if (kind_ == Kind::kTensor) [[likely]] {
      tensor_.~Tensor();
    } else if (kind_ >= Kind::kString) {
      DestroyValue();
    }
  }

  Kind kind() const { return kind_; }
  bool is_null() const { return kind_ == Kind::kNull; }

  // The value if it is a T, and null otherwise. T is bool, int64_t, double,
  // std::string, Bytes, Opaque or Tensor.
  template <typename T>
  const T* get_if() const {
    if constexpr (std::same_as<T, bool>) {
      return kind_ == Kind::kBool ? &bool_ : nullptr;
    } else if constexpr (std::same_as<T, int64_t>) {
      return kind_ == Kind::kInt ? &int_ : nullptr;
    } else if constexpr (std::same_as<T, double>) {
      return kind_ == Kind::kDouble ? &double_ : nullptr;
    } else if constexpr (std::same_as<T, std::string>) {
      return kind_ == Kind::kString ? &string_ : nullptr;
    } else if constexpr (std::same_as<T, Bytes>) {
      return kind_ == Kind::kBytes ? &bytes_ : nullptr;
    } else if constexpr (std::same_as<T, Opaque>) {
      return kind_ == Kind::kOpaque ? &opaque_ : nullptr;
    } else {
      static_assert(std::same_as<T, Tensor>, "no leaf has this type");
      return kind_ == Kind::kTensor ? &tensor_ : nullptr;
    }
  }
  template <typename T>
  T* get_if() {
    return const_cast<T*>(std::as_const(*this).get_if<T>());
  }

  // A plain value as it would be typed, and a tensor as "f32[2,3]".
  std::string ToString() const;

 private:
  // Into a leaf that is null, from a `const Leaf&` or a `Leaf&&`.
  template <typename Other>
  void Construct(Other&& other);
  void DestroyValue();

  // Not a std::variant, whose jump tables a small call would pay for each leaf.
  Kind kind_ = Kind::kNull;
  // NOLINTBEGIN(readability-identifier-naming): the members are private.
  union {
    bool bool_;
    int64_t int_;
    double double_;
    std::string string_;
    Bytes bytes_;
    Opaque opaque_;
    Tensor tensor_;
  };
  // NOLINTEND(readability-identifier-naming)
};

// "null", "bool", "int", "double", "string", "bytes", "object" or "tensor".
std::string_view LeafKindName(Leaf::Kind kind);

}  // namespace treecomm

#endif  // TREECOMM_CORE_TREE_LEAF_H_
