#include "treecomm/tests/programs/journal.h"

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#include "treecomm/core/base/bytes.h"

namespace treecomm::model {
namespace {

using internal::ByteReader;
using internal::ByteWriter;

// Each Put has a Get that reads what it wrote.

void PutStatus(const absl::Status& status, ByteWriter& out) {
  out.Fixed(status.code());
  out.Text(status.message());
}

absl::Status GetStatus(ByteReader& in) {
  const auto code = in.Fixed<absl::StatusCode>();
  return {code, in.Text()};
}

// Of a result, which has no tolerance.
void PutValue(const Value& value, ByteWriter& out) {
  out.Fixed(value.kind);
  out.Text(value.text);
  out.Text(value.tag);
  out.Fixed(value.array.dtype);
  out.Text(value.array.bytes);
  out.Varint(value.array.shape.size());
  for (const int64_t size : value.array.shape) out.Fixed(size);
  out.Varint(value.keys.size());
  for (size_t i = 0; i < value.keys.size(); ++i) {
    const Key& key = value.keys[i];
    out.Fixed(key.is_text());
    key.is_text() ? out.Text(key.text()) : out.Fixed(key.number());
    PutValue(value.children[i], out);
  }
}

Value GetValue(ByteReader& in) {
  Value value;
  value.kind = in.Fixed<Value::Kind>();
  value.text = in.Text();
  value.tag = in.Text();
  value.array.dtype = in.Fixed<DType>();
  value.array.bytes = in.Text();
  value.array.shape.resize(in.Varint());
  for (int64_t& size : value.array.shape) size = in.Fixed<int64_t>();
  for (uint64_t more = in.Varint(); more > 0; --more) {
    Key key = in.Fixed<bool>() ? Key(in.Text()) : Key(in.Fixed<int64_t>());
    value.Add(std::move(key), GetValue(in));
  }
  return value;
}

void PutRecord(const Record& record, ByteWriter& out) {
  out.Varint(record.entered);
  out.Fixed(record.bytes_received);
  out.Varint(record.codes.size());
  for (const absl::StatusCode code : record.codes) out.Fixed(code);
  out.Varint(record.results.size());
  for (const auto& [rank, result] : record.results) {
    out.Fixed(rank);
    PutValue(result, out);
  }
}

void GetRecord(ByteReader& in, Record& sum) {
  sum.entered += in.Varint();
  sum.bytes_received += in.Fixed<int64_t>();
  for (uint64_t more = in.Varint(); more > 0; --more) {
    sum.codes.insert(in.Fixed<absl::StatusCode>());
  }
  for (uint64_t more = in.Varint(); more > 0; --more) {
    const int rank = in.Fixed<int>();
    sum.results[rank] = GetValue(in);
  }
}

void PutLog(const Log& log, ByteWriter& out) {
  PutStatus(log.finding, out);
  PutStatus(log.first_failure, out);
  out.Varint(log.tally.size());
  for (const auto& [what, times] : log.tally) {
    out.Text(what);
    out.Fixed(times);
  }
  out.Varint(log.records.size());
  for (const auto& [index, record] : log.records) {
    out.Varint(index);
    PutRecord(record, out);
  }
}

void GetLog(ByteReader& in, Log& sum) {
  sum.finding.Update(GetStatus(in));
  sum.first_failure.Update(GetStatus(in));
  for (uint64_t more = in.Varint(); more > 0; --more) {
    const std::string what(in.Text());
    sum.tally[what] += in.Fixed<int64_t>();
  }
  for (uint64_t more = in.Varint(); more > 0; --more) {
    GetRecord(in, sum.records[in.Varint()]);
  }
}

[[noreturn]] void Die(const char* why) {
  std::fprintf(stderr, "%s\n", why);
  std::abort();
}

}  // namespace

// It starts as zeros, and only the pages that are written take memory.
struct Journal::Shared {
  std::atomic<int> open_calls;
  std::atomic<size_t> size;  // Rises only once a piece is whole.
  std::byte pieces[size_t{256} << 20];
};

Journal::Journal() {
  void* const memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) Die("cannot map a journal");
  shared_ = static_cast<Shared*>(memory);
}

Journal::~Journal() { munmap(shared_, sizeof(Shared)); }

void Journal::Take(Log& log) {
  ByteWriter piece;
  PutLog(log, piece);
  const size_t at = shared_->size;
  if (piece.size() > sizeof(shared_->pieces) - at) Die("the journal is full");
  std::memcpy(shared_->pieces + at, piece.bytes().data(), piece.size());
  shared_->size = at + piece.size();
  log.tally.clear();
  log.records.clear();
  log.finding = log.first_failure = absl::OkStatus();
}

void Journal::AddTo(Log& log) const {
  ByteReader in({shared_->pieces, shared_->size.load()});
  while (in.remaining() > 0) GetLog(in, log);
}

std::atomic<int>& Journal::open_calls() { return shared_->open_calls; }

}  // namespace treecomm::model
