#include "treecomm/core/tree/leaf.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "treecomm/core/tree/path.h"

namespace treecomm {
namespace {

// The shorter of two precisions that reads back as `value`, and never looks
// like an integer.
std::string DoubleToString(double value) {
  std::string text = absl::StrFormat("%.15g", value);
  if (double read = 0; !absl::SimpleAtod(text, &read) || read != value) {
    text = absl::StrFormat("%.17g", value);
  }
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

std::string BytesToString(std::string_view bytes) {
  constexpr size_t kMaxBytes = 64;
  return absl::StrCat("b\"", absl::CHexEscape(bytes.substr(0, kMaxBytes)), "\"",
                      bytes.size() > kMaxBytes
                          ? absl::StrCat("... (", bytes.size(), " bytes)")
                          : "");
}

}  // namespace

template <typename Other>
void Leaf::Construct(Other&& other) {
  const auto take = [&](auto Leaf::* member) {
    std::construct_at(&(this->*member), std::forward<Other>(other).*member);
  };
  const Kind kind = other.kind_;
  switch (kind) {
    case Kind::kNull:
      break;
    case Kind::kBool:
      take(&Leaf::bool_);
      break;
    case Kind::kInt:
      take(&Leaf::int_);
      break;
    case Kind::kDouble:
      take(&Leaf::double_);
      break;
    case Kind::kString:
      take(&Leaf::string_);
      break;
    case Kind::kBytes:
      take(&Leaf::bytes_);
      break;
    case Kind::kOpaque:
      take(&Leaf::opaque_);
      break;
    case Kind::kTensor:
      take(&Leaf::tensor_);
      break;
  }
  kind_ = kind;
}

Leaf::Leaf(const Leaf& other) { Construct(other); }

Leaf::Leaf(Leaf&& other) noexcept { Construct(std::move(other)); }

Leaf& Leaf::operator=(const Leaf& other) { return *this = Leaf(other); }

Leaf& Leaf::operator=(Leaf&& other) noexcept {
  if (this != &other) {
    std::destroy_at(this);
    std::construct_at(this, std::move(other));
  }
  return *this;
}

void Leaf::DestroyValue() {
  if (kind_ == Kind::kString) std::destroy_at(&string_);
  if (kind_ == Kind::kBytes) std::destroy_at(&bytes_);
  if (kind_ == Kind::kOpaque) std::destroy_at(&opaque_);
}

std::string Leaf::ToString() const {
  switch (kind()) {
    case Kind::kNull:
      break;
    case Kind::kBool:
      return *get_if<bool>() ? "true" : "false";
    case Kind::kInt:
      return absl::StrCat(*get_if<int64_t>());
    case Kind::kDouble:
      return DoubleToString(*get_if<double>());
    case Kind::kString:
      return internal::Quote(*get_if<std::string>());
    case Kind::kBytes:
      return BytesToString(get_if<Bytes>()->data);
    case Kind::kOpaque:
      return absl::StrCat("<", get_if<Opaque>()->type_name, ">");
    case Kind::kTensor:
      return get_if<Tensor>()->ToString();
  }
  return "null";
}

std::string_view LeafKindName(Leaf::Kind kind) {
  static constexpr std::string_view kNames[] = {
      "null", "bool", "int", "double", "string", "bytes", "object", "tensor"};
  return kNames[static_cast<int>(kind)];
}

}  // namespace treecomm
