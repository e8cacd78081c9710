#include "treecomm/tests/model/value.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "treecomm/tests/model/arithmetic.h"

namespace treecomm::model {
namespace {

using Kind = Value::Kind;

template <typename T>
Array Scalar(T number) {
  return {DTypeOf<T>(), {}, {reinterpret_cast<char*>(&number), sizeof(T)}};
}

void Visit(Value& value, Path& path,
           absl::FunctionRef<void(const Path&, Value&)> visit) {
  visit(path, value);
  for (size_t i = 0; i < value.children.size(); ++i) {
    path.push_back(value.keys[i]);
    Visit(value.children[i], path, visit);
    path.pop_back();
  }
}

std::string Describe(const Value& value) {
  constexpr std::string_view kNames[] = {"null",   "number", "string", "bytes",
                                         "tensor", "dict",   "list",   "tuple"};
  std::string text(kNames[static_cast<int>(value.kind)]);
  if (value.has_array()) {
    absl::StrAppend(&text, " ", DTypeName(value.array.dtype), "[",
                    absl::StrJoin(value.array.shape, ","), "]");
  }
  if (!value.text.empty()) {
    absl::StrAppend(&text, " of ", value.text.size(), " bytes '",
                    absl::CHexEscape(value.text.substr(0, 60)), "'");
  }
  if (!value.keys.empty()) {
    absl::StrAppend(&text, " of ", PathToString(value.keys).substr(0, 300));
  }
  if (!value.tag.empty()) {
    absl::StrAppend(&text, " tagged '", absl::CHexEscape(value.tag), "'");
  }
  return text;
}

std::string ElementDifference(const Array& actual, const Array& expected) {
  if (actual.bytes == expected.bytes) return "";
  const int64_t size = DTypeSize(PartType(expected.dtype));
  for (int64_t i = 0; i < NumParts(expected); ++i) {
    const auto bytes = [&](const Array& array) {
      return std::string_view(array.bytes).substr(i * size, size);
    };
    if (bytes(actual) == bytes(expected)) continue;
    const double got = Load(actual, i);
    const double want = Load(expected, i);
    if (!expected.tolerance.empty() &&
        (std::isinf(expected.tolerance[i]) ||
         std::abs(got - want) <= expected.tolerance[i] ||
         (std::isnan(got) && std::isnan(want)))) {
      continue;
    }
    return absl::StrFormat(
        "number %d of %s is %.17g (bytes %s), expected %.17g (bytes %s)", i,
        Describe(expected), got, absl::BytesToHexString(bytes(actual)), want,
        absl::BytesToHexString(bytes(expected)));
  }
  return "";
}

// On a difference, leaves `path` at its place.
std::string DifferenceAt(const Value& actual, const Value& expected,
                         Path& path) {
  if (actual.kind != expected.kind || actual.text != expected.text ||
      actual.keys != expected.keys || actual.tag != expected.tag ||
      actual.array.dtype != expected.array.dtype ||
      actual.array.shape != expected.array.shape) {
    return absl::StrCat("got ", Describe(actual), ", expected ",
                        Describe(expected));
  }
  for (size_t i = 0; i < expected.children.size(); ++i) {
    path.push_back(expected.keys[i]);
    std::string found =
        DifferenceAt(actual.children[i], expected.children[i], path);
    if (!found.empty()) return found;
    path.pop_back();
  }
  return ElementDifference(actual.array, expected.array);
}

}  // namespace

Value::Value() = default;
Value::Value(bool number) : kind(Kind::kNumber), array(Scalar(number)) {}
Value::Value(int number) : Value(int64_t{number}) {}
Value::Value(int64_t number) : kind(Kind::kNumber), array(Scalar(number)) {}
Value::Value(double number) : kind(Kind::kNumber), array(Scalar(number)) {}
Value::Value(const char* string) : Value(std::string(string)) {}
Value::Value(std::string string)
    : kind(Kind::kString), text(std::move(string)) {}
Value::Value(Array tensor) : kind(Kind::kTensor), array(std::move(tensor)) {}
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

const Value* Value::Find(const Key& key) const {
  if (kind != Kind::kDict) {
    const bool inside = !key.is_text() && key.number() >= 0 &&
                        key.number() < std::ssize(children);
    return inside ? &children[key.number()] : nullptr;
  }
  const auto found = std::find(keys.begin(), keys.end(), key);
  return found == keys.end() ? nullptr : &children[found - keys.begin()];
}

void Value::Add(Key key, Value child) {
  keys.push_back(std::move(key));
  children.push_back(std::move(child));
}

Value Dict(std::vector<std::pair<Key, Value>> items) {
  Value dict;
  dict.kind = Kind::kDict;
  for (auto& [key, child] : items) dict.Add(std::move(key), std::move(child));
  return dict;
}

Value List(std::vector<Value> items) {
  Value list;
  list.kind = Kind::kList;
  for (Value& item : items) list.Add(list.children.size(), std::move(item));
  return list;
}

Value Tuple(std::vector<Value> items) {
  Value tuple = List(std::move(items));
  tuple.kind = Kind::kTuple;
  return tuple;
}

Value Binary(std::string bytes) {
  Value value(std::move(bytes));
  value.kind = Kind::kBytes;
  return value;
}

Value Tagged(std::string tag, Value value) {
  value.tag = std::move(tag);
  return value;
}

Value Of(DType dtype, Sizes shape, const std::vector<double>& numbers) {
  Array array = Zeros(dtype, std::move(shape));
  const int64_t parts = NumParts(array);
  const int64_t period = std::min<int64_t>(parts, std::ssize(numbers));
  for (int64_t i = 0; i < period; ++i) Store(array, i, numbers[i]);
  const size_t bytes = period * DTypeSize(PartType(dtype));
  char* const data = array.bytes.data();
  for (size_t at = bytes; at < array.bytes.size(); ++at)
    data[at] = data[at - bytes];
  return array;
}

Value F32(Sizes shape, const std::vector<double>& numbers) {
  return Of(DType::kF32, std::move(shape), numbers);
}

Value I64(Sizes shape, const std::vector<double>& numbers) {
  return Of(DType::kI64, std::move(shape), numbers);
}

Value Iota(DType dtype, Sizes shape, double first) {
  std::vector<double> numbers(NumParts(Zeros(dtype, shape)));
  std::iota(numbers.begin(), numbers.end(), first);
  return Of(dtype, std::move(shape), numbers);
}

void ForEachNode(Value& value,
                 absl::FunctionRef<void(const Path&, Value&)> visit) {
  Path path;
  Visit(value, path, visit);
}

int64_t TensorBytes(const Value& value) {
  int64_t bytes = value.is_tensor() ? std::ssize(value.array.bytes) : 0;
  for (const Value& child : value.children) bytes += TensorBytes(child);
  return bytes;
}

Value Sorted(const Value& value) {
  Value sorted = value;
  ForEachNode(sorted, [](const Path&, Value& node) {
    if (node.kind != Kind::kDict) return;
    Value dict = Tagged(node.tag, Dict());
    std::vector<Key> keys = node.keys;
    std::sort(keys.begin(), keys.end());
    for (const Key& key : keys) dict.Add(key, *node.Find(key));
    node = std::move(dict);
  });
  return sorted;
}

std::string Difference(const Value& actual, const Value& expected) {
  Path path;
  const std::string found = DifferenceAt(actual, expected, path);
  return found.empty() ? ""
                       : absl::StrCat("at ", PathToString(path), ": ", found);
}

}  // namespace treecomm::model
