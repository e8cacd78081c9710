// The part of PyTorch's ProcessGroupGloo that the Gloo backend calls. The
// Python binding implements it, and tests/stand_in.h does so without PyTorch.

#ifndef TREECOMM_BACKENDS_GLOO_GLOO_LIBRARY_H_
#define TREECOMM_BACKENDS_GLOO_GLOO_LIBRARY_H_

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace treecomm {

// Thread-safe, as are its groups. Errors are Aborted, in Gloo's own words.
class GlooLibrary {
 public:
  // A send or a receive. Once it is destroyed with the lock held, or its
  // connection has closed, Gloo leaves its memory alone.
  class Request {
   public:
    virtual ~Request() = default;

    // At most once. `timeout` is positive. If it passes, Gloo closes all of the
    // group's connections, which is its only way to give up a transfer. A
    // connection that closes otherwise ends only waits whose message has not
    // begun.
    virtual absl::Status Wait(std::chrono::milliseconds timeout) = 0;
  };

  // A connection to each other rank. Destroying it closes them.
  //
  // A send moves once its receive is posted. It may be shorter than that
  // receive, which does not learn its length. A longer one ends the process.
  class Group {
   public:
    virtual ~Group() = default;

    virtual absl::StatusOr<std::unique_ptr<Request>> Send(int peer, int tag,
                                                          const std::byte* src,
                                                          int bytes) = 0;
    // Gloo keeps `owner`, which may be null, for as long as it may write.
    virtual absl::StatusOr<std::unique_ptr<Request>> Receive(
        int peer, int tag, std::byte* dst, int bytes,
        std::shared_ptr<const void> owner) = 0;
  };

  virtual ~GlooLibrary() = default;

  // Runs `body`, holding the lock that the library needs: Python's. Connect,
  // and posting or waiting for a request, happen within such a body, and
  // release the lock while they wait.
  virtual void WithLock(absl::FunctionRef<void()> body) = 0;

  // Connects the `size` ranks that pass this `name`, which is used only once.
  // It gives up soon after `cancelled` returns true, and may fail if a rank
  // that has already returned closes its connections.
  virtual absl::StatusOr<std::unique_ptr<Group>> Connect(
      std::string_view name, int rank, int size,
      std::chrono::milliseconds timeout, std::function<bool()> cancelled) = 0;
};

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_GLOO_GLOO_LIBRARY_H_
