#include "treecomm/python/native/keys.h"

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

namespace treecomm::python {
namespace {

nb::object MakeKey(const Key& key) {
  if (!key.is_text()) return Own(PyLong_FromLongLong(key.number()));
  if (!key.text().starts_with(internal::kForeignKeyMark))
    return MakeText(key.text());
  return FromPackage(
      "_keys", "from_bytes")(nb::bytes(key.text().data(), key.text().size()));
}

}  // namespace

Key ToKey(nb::handle key) {
  if (PyUnicode_CheckExact(key.ptr())) return TextOf(key);
  if (const std::optional<int64_t> number = Int64Of(key.ptr())) return *number;
  const nb::object plain = FromPackage("_keys", "for_core")(key);
  if (!PyBytes_Check(plain.ptr())) return ToKey(plain);
  return std::string(PyBytes_AS_STRING(plain.ptr()),
                     PyBytes_GET_SIZE(plain.ptr()));
}

// Structures recur, and so do their keys'
// addresses, which find the str that was made last time, with its hash.
nb::object RecallKey(const Key& key) {
  constexpr size_t kLongest = 256;
  constexpr int kSlotBits = 13;
  static auto* const slots = new std::array<nb::object, 1 << kSlotBits>;
  if (!key.is_text() || key.text().size() > kLongest) return MakeKey(key);
  nb::object& slot = (*slots)[reinterpret_cast<uintptr_t>(&key) *
                                  uint64_t{0x9e3779b97f4a7c15} >>
                              (64 - kSlotBits)];
  const auto ascii = [](PyObject* text) {
    return std::string_view(static_cast<const char*>(PyUnicode_DATA(text)),
                            PyUnicode_GET_LENGTH(text));
  };
  if (slot && ascii(slot.ptr()) == key.text()) return slot;
  nb::object made = MakeKey(key);
  if (PyUnicode_CheckExact(made.ptr()) && PyUnicode_IS_ASCII(made.ptr()))
    slot = made;
  return made;
}

Path ToPath(nb::handle keys) {
  Path path;
  for (nb::handle key : keys) path.push_back(ToKey(key));
  return path;
}

nb::object MakePath(const Path& path) {
  nb::list keys;
  for (const Key& key : path) keys.append(MakeKey(key));
  return nb::tuple(keys);
}

}  // namespace treecomm::python
