// The Transport on shared memory and Gloo, for the Python binding.
//
// It uses Gloo's sends and receives alone. They start on the calling thread,
// where Gloo's collectives would wait for a worker. Every transport, a split
// one too, has connections of its own, so its failure closes nothing else.

#ifndef TREECOMM_BACKENDS_GLOO_GLOO_BACKEND_H_
#define TREECOMM_BACKENDS_GLOO_GLOO_BACKEND_H_

#include <functional>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/backends/gloo/gloo_library.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm {

struct GlooOptions {
  absl::Duration timeout;
  // Ranks of one machine share memory if they have the same number here. Tests
  // give several, to make several machines of one.
  std::optional<int> neighbourhood = {};
  // Told why, if setting that up fails on this machine. All ranks then use
  // Gloo.
  std::function<void(const absl::Status&)> on_no_shared_memory = {};
};

// Every rank calls this, within the timeout of the others, with a `library`
// that has connected nothing yet. Neither this nor the transport may be called
// with the library's lock held.
absl::StatusOr<std::unique_ptr<Transport>> CreateGlooTransport(
    std::shared_ptr<GlooLibrary> library, int rank, int size,
    const GlooOptions& options);

// For the thread that ends the process, without the library's lock. Aborts the
// transports on which other threads wait, and stops those threads for good, as
// it does any that comes to wait later.
void EndGlooWaits();

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_GLOO_GLOO_BACKEND_H_
