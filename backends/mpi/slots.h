// Gives every rank of a group each rank's slot, sending only the used bytes.

#ifndef TREECOMM_BACKENDS_MPI_SLOTS_H_
#define TREECOMM_BACKENDS_MPI_SLOTS_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/backends/mpi/group.h"
#include "treecomm/backends/mpi/tuning.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::mpi {

class Slots {
 public:
  using Bytes = Transport::Bytes;

  // `group` has its members, and outlives this.
  Slots(Group& group, const Tuning& tuning);

  // Transport::ExchangeSlots, but `capacity` may change from call to call.
  absl::Status Exchange(const Deadline& deadline, Bytes mine, size_t capacity,
                        absl::Span<Bytes> all);

  // All that the requests of an exchange touch.
  std::shared_ptr<const void> memory() const { return blocks_; }

 private:
  struct alignas(16) Block {
    std::byte bytes[16];
  };

  std::byte* Reserve(size_t bytes);
  absl::Status ExchangeDirectly(const Deadline& deadline, Bytes mine,
                                size_t capacity, absl::Span<Bytes> all);
  absl::Status ExchangeInSteps(const Deadline& deadline, Bytes mine,
                               size_t capacity, absl::Span<Bytes> all);

  Group& group_;
  const bool direct_;
  const std::shared_ptr<std::vector<Block>> blocks_ =
      std::make_shared<std::vector<Block>>();
  std::vector<int> sizes_;  // Of what was received.
};

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_SLOTS_H_
