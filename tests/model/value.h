// The reference model's trees: plain recursive values that own their elements.
//
//   Value metrics = Dict({{"loss", F32({}, {0.5})}, {"step", 7}});
//   std::string difference = Difference(actual, metrics);  // Empty if none.

#ifndef TREECOMM_TESTS_MODEL_VALUE_H_
#define TREECOMM_TESTS_MODEL_VALUE_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "treecomm/core/tensor/dtype.h"
#include "treecomm/core/tree/path.h"
#include "treecomm/tests/model/array.h"

namespace treecomm::model {

struct Value {
  enum class Kind {
    kNull,
    kNumber,  // `array` is a 0-d bool, i64 or f64.
    kString,
    kBytes,
    kTensor,
    kDict,
    kList,
    kTuple,
  };

  // NOLINTBEGIN(google-explicit-constructor): values are written as literals.
  Value();
  Value(bool number);
  Value(int number);
  Value(int64_t number);
  Value(double number);
  Value(const char* string);
  Value(std::string string);
  Value(Array tensor);
  // NOLINTEND(google-explicit-constructor)
  Value(const void*) = delete;  // It would become a bool.

  // Out of line, so that a file of literals compiles quickly.
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  bool is_null() const { return kind == Kind::kNull; }
  bool is_tensor() const { return kind == Kind::kTensor; }
  bool has_array() const { return is_tensor() || kind == Kind::kNumber; }
  bool is_container() const { return kind >= Kind::kDict; }

  // The child, or null if there is none.
  const Value* Find(const Key& key) const;
  void Add(Key key, Value child);

  Kind kind = Kind::kNull;
  Array array;
  std::string text;       // Of a string or bytes.
  std::vector<Key> keys;  // One for each child; in a list, its index.
  std::vector<Value> children;
  std::string tag;
};

Value Dict(std::vector<std::pair<Key, Value>> items = {});
Value List(std::vector<Value> items = {});
Value Tuple(std::vector<Value> items = {});
Value Binary(std::string bytes);
Value Tagged(std::string tag, Value value);

// A tensor of these numbers, repeated until it is full. A complex element takes
// two of them.
Value Of(DType dtype, Sizes shape, const std::vector<double>& numbers = {0});
Value F32(Sizes shape, const std::vector<double>& numbers = {0});
Value I64(Sizes shape, const std::vector<double>& numbers = {0});
// A tensor of first, first + 1, and so on.
Value Iota(DType dtype, Sizes shape, double first = 0);

// Calls `visit` on every node, parents first.
void ForEachNode(Value& value,
                 absl::FunctionRef<void(const Path&, Value&)> visit);

// The bytes of all tensors.
int64_t TensorBytes(const Value& value);

// The same with the keys of every dict in order.
Value Sorted(const Value& value);

// The first place where the two differ, and how; or else nothing. Key order and
// tags count.
std::string Difference(const Value& actual, const Value& expected);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_VALUE_H_
