// Writes and reads the primitives of the wire format.

#ifndef TREECOMM_CORE_BASE_BYTES_H_
#define TREECOMM_CORE_BASE_BYTES_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>

#include "absl/types/span.h"

namespace treecomm::internal {

static_assert(std::endian::native == std::endian::little,
              "tensors and headers travel as they lie in memory");

using ByteSpan = absl::Span<const std::byte>;

// The bytes of a trivially copyable value, for as long as it lives.
template <typename T>
ByteSpan BytesOf(const T& value) {
  return {reinterpret_cast<const std::byte*>(&value), sizeof value};
}

inline ByteSpan AsBytes(std::string_view text) {
  return {reinterpret_cast<const std::byte*>(text.data()), text.size()};
}
inline std::string_view AsText(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// `alignment` is a power of two.
constexpr int64_t AlignUp(int64_t value, int64_t alignment) {
  return (value + alignment - 1) & -alignment;
}
constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

inline constexpr size_t kMaxVarintBytes = 10;

// Seven bits a byte, lowest first. Returns the end of what it wrote.
inline std::byte* PutVarint(uint64_t value, std::byte* out) {
  for (; value >= 0x80; value >>= 7) *out++ = std::byte(value | 0x80);
  *out++ = std::byte(value);
  return out;
}

// A growing buffer that is made to be reused.
class ByteWriter {
 public:
  ByteSpan bytes() const { return {data_.get(), size_}; }
  size_t size() const { return size_; }

  // Keeps the memory, unless one huge tree left much of it.
  void Clear() {
    size_ = 0;
    if (capacity_ > kKeptCapacity) [[unlikely]] {
      data_.reset();
      capacity_ = 0;
    }
  }

  // Room for `most` more bytes. Commit takes the end of those written.
  std::byte* Reserve(size_t most) {
    if (capacity_ - size_ < most) [[unlikely]]
      Grow(most);
    return data_.get() + size_;
  }
  void Commit(const std::byte* end) { size_ = end - data_.get(); }

  void Varint(uint64_t value) {
    Commit(PutVarint(value, Reserve(kMaxVarintBytes)));
  }
  void Raw(ByteSpan bytes) {
    if (bytes.empty()) return;
    std::memcpy(Reserve(bytes.size()), bytes.data(), bytes.size());
    size_ += bytes.size();
  }
  template <typename T>
  void Fixed(const T& value) {
    Raw({reinterpret_cast<const std::byte*>(&value), sizeof value});
  }
  // With its length in front.
  void Sized(ByteSpan bytes) {
    Varint(bytes.size());
    Raw(bytes);
  }
  void Text(std::string_view text) { Sized(AsBytes(text)); }

 private:
  static constexpr size_t kKeptCapacity = size_t{8} << 20;

  [[gnu::noinline]] void Grow(size_t more) {
    capacity_ = std::max({size_ + more, 2 * capacity_, size_t{256}});
    std::unique_ptr<std::byte[]> grown(new std::byte[capacity_]);
    if (size_ > 0) std::memcpy(grown.get(), data_.get(), size_);
    data_ = std::move(grown);
  }

  std::unique_ptr<std::byte[]> data_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// Reads untrusted bytes. Past the end it gives zeros, and ok() turns false.
class ByteReader {
 public:
  explicit ByteReader(ByteSpan bytes)
      : next_(bytes.data()), end_(bytes.data() + bytes.size()) {}

  bool ok() const { return ok_; }
  // Whether exactly all of the bytes were read.
  bool done() const { return ok_ && next_ == end_; }
  size_t remaining() const { return end_ - next_; }

  uint64_t Varint() {
    if (next_ != end_ && *next_ < std::byte{0x80}) [[likely]] {
      return static_cast<uint64_t>(*next_++);
    }
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && next_ != end_; shift += 7) {
      const auto byte = static_cast<uint64_t>(*next_++);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    Fail();
    return 0;
  }
  ByteSpan Raw(uint64_t size) {
    if (size > remaining()) [[unlikely]] {
      Fail();
      return {};
    }
    next_ += size;
    return {next_ - size, size};
  }
  template <typename T>
  T Fixed() {
    T value{};
    if (const ByteSpan raw = Raw(sizeof value); !raw.empty()) {
      std::memcpy(&value, raw.data(), sizeof value);
    }
    return value;
  }
  ByteSpan Sized() { return Raw(Varint()); }
  std::string_view Text() { return AsText(Sized()); }

 private:
  void Fail() {
    ok_ = false;
    next_ = end_;
  }

  const std::byte* next_;
  const std::byte* end_;
  bool ok_ = true;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_BASE_BYTES_H_
