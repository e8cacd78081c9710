// How the ranks of a machine come to share a Node. The first of them, the host,
// creates its memory, and passes it over a socket to each guest that is of the
// same user and knows the secret. Either all of them get a Node, or none does.

#ifndef TREECOMM_BACKENDS_SHM_MEETING_H_
#define TREECOMM_BACKENDS_SHM_MEETING_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/shm/linux.h"
#include "treecomm/backends/shm/node.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/fingerprint.h"

namespace treecomm::internal::shm {

// What a guest needs to find its host. Every user can see a socket's name.
struct Invitation {
  std::string SocketName() const;

  Fingerprint name;
  Fingerprint secret;
};

struct Meeting {
  Invitation invitation;
  absl::Span<const int> ranks;  // The host first. For messages.
  int index;                    // Of this one in `ranks`.
  Deadline deadline;
  absl::FunctionRef<absl::Status()> check_cancelled;
  // Whether every guest is known to have connected, before the host looks.
  bool all_have_connected = false;
};

// `listener` listens at the invitation's name, and `socket` is connected there.
// An error of the system's, on any of the ranks, is Unavailable.
absl::StatusOr<std::shared_ptr<Node>> Host(File listener,
                                           const Meeting& meeting);
absl::StatusOr<std::shared_ptr<Node>> Visit(const File& socket,
                                            const Meeting& meeting);

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_MEETING_H_
