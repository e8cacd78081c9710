#include "treecomm/backends/nccl/stand_in/host_launch.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <utility>

#include "absl/base/attributes.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/nccl/kernels/copy.h"
#include "treecomm/backends/nccl/kernels/reduce.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

class HostBlock {
 public:
  HostBlock(Memory& memory, const Actor& actor, uint32_t thread_order)
      : memory_(memory), actor_(actor), thread_order_(thread_order) {}

  template <typename W>
  W Load(const std::byte* address) {
    W word;
    std::memcpy(&word, Resolve(address, sizeof(W), false), sizeof(W));
    return word;
  }

  template <typename W>
  void Store(std::byte* address, W word) {
    std::memcpy(Resolve(address, sizeof(W), true), &word, sizeof(W));
  }

  template <typename F>
  void Threads(F f) {
    for (uint32_t i = 0; i < kThreads; ++i) f(i ^ thread_order_);
  }

  template <typename F, typename G>
  void Threads(F f, G g) {
    shared_.fill(std::byte{kPoison});
    Threads(f);
    Threads(g);
  }

  std::byte* shared() { return shared_.data(); }

  // The first bad access, or else a race with another stream.
  absl::Status Finish() {
    TC_RETURN_IF_ERROR(status_);
    for (const auto& [key, span] : spans_) {
      TC_RETURN_IF_ERROR(memory_
                             .Access(actor_,
                                     span.allocation->address + span.begin,
                                     span.end - span.begin, key.second)
                             .status());
    }
    return absl::OkStatus();
  }

 private:
  // From the first byte of an allocation that was read, or written, to the
  // last.
  struct Span {
    Allocation* allocation;
    int64_t begin;
    int64_t end;
  };

  ABSL_ATTRIBUTE_NOINLINE std::byte* Resolve(const std::byte* address,
                                             int64_t bytes, bool write) {
    const auto number = reinterpret_cast<uintptr_t>(address);
    Span*& span = recent_[write][(number >> 9) % kRecent];
    if (span == nullptr || !span->allocation->Holds(address, bytes) ||
        (number & (bytes - 1)) != 0) {
      span = Look(address, bytes, write);
      if (span == nullptr) return nowhere_.data();
    }
    const int64_t offset = address - span->allocation->address;
    if (offset < span->begin) span->begin = offset;
    if (offset + bytes > span->end) span->end = offset + bytes;
    return span->allocation->storage.get() + offset;
  }

  Span* Look(const std::byte* address, int64_t bytes, bool write) {
    if (!status_.ok()) return nullptr;
    const absl::StatusOr<Allocation*> found =
        memory_.Find(actor_.name, actor_.gpu, address, bytes);
    status_ = found.status();
    if (found.ok() && reinterpret_cast<uintptr_t>(address) % bytes != 0) {
      status_ = absl::InternalError(absl::StrCat(
          actor_.name, " makes a misaligned access of ", bytes, " bytes"));
    }
    if (!status_.ok()) return nullptr;
    return &spans_
                .try_emplace({*found, write}, Span{*found, (*found)->bytes, 0})
                .first->second;
  }

  static constexpr size_t kRecent = 61;

  Memory& memory_;
  const Actor& actor_;
  const uint32_t thread_order_;
  absl::Status status_;
  std::map<std::pair<Allocation*, bool>, Span> spans_;
  Span* recent_[2][kRecent] = {};
  std::array<std::byte, kWidest> nowhere_ = {};
  alignas(kWidest) std::array<std::byte, kSharedBytes> shared_;
};

}  // namespace

absl::Status LaunchOnHost(Memory& memory, const Actor& actor, Kernel kernel,
                          const KernelArgs& args, uint64_t order) {
  const std::byte* table = args.inline_table;
  if (args.table != nullptr) {
    TC_ASSIGN_OR_RETURN(
        table, memory.Access(actor, args.table, args.table_bytes, false));
  }
  HostBlock block(memory, actor, order % kThreads);
  const uint64_t first = order / kThreads;
  for (uint32_t i = 0; i < args.num_tiles; ++i) {
    const auto tile = static_cast<uint32_t>(
        (first % 2 == 0 ? first + i : first + args.num_tiles - i) %
        args.num_tiles);
    if (kernel == Kernel::kCopy) {
      CopyTile(block, args, table, tile);
    } else {
      ReduceTile(block, args, table, tile);
    }
  }
  return block.Finish();
}

}  // namespace treecomm::internal::gpu
