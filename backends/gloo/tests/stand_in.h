// A GlooLibrary for ranks that are threads, with the rules of Gloo's TCP
// transport:
//
// - A send moves only once its receive is posted, in order for each tag.
// - A shorter message leaves the rest of its receive alone. A longer one ends
//   the process.
// - A wait that times out closes all of its group's connections. A closed
//   connection fails what is pending on it at both ends, and all that is posted
//   later, but leaves the other connections open.
// - A message that has begun is not pending: only a timeout ends a wait for it.
// - Connect fails if a peer has closed its connections before it returns.
//
// It ends the process if it is called against GlooLibrary's rules.

#ifndef TREECOMM_BACKENDS_GLOO_TESTS_STAND_IN_H_
#define TREECOMM_BACKENDS_GLOO_TESTS_STAND_IN_H_

#include <memory>

#include "treecomm/backends/gloo/gloo_library.h"

namespace treecomm::internal::gloo {

// All ranks of a job share one. A message of `stuck_bytes` begins and never
// ends. All others move in an instant.
std::shared_ptr<GlooLibrary> CreateStandIn(int stuck_bytes = -1);

}  // namespace treecomm::internal::gloo

#endif  // TREECOMM_BACKENDS_GLOO_TESTS_STAND_IN_H_
