// The Transport on one of PyTorch's Gloo groups.
//
// It uses the group's sends and receives alone, under tags from 2^28 up. They
// start on the calling thread, where Gloo's collectives wait for a worker, and
// they do not disturb the order of the program's own collectives.
//
// Gloo can give up a transfer only by closing all of a group's connections, so
// Abort closes the group, with every communicator on it.

#ifndef TREECOMM_PYTHON_NATIVE_GLOO_TRANSPORT_H_
#define TREECOMM_PYTHON_NATIVE_GLOO_TRANSPORT_H_

#include <memory>

#include "treecomm/core/backend/transport.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

// `backend` is a ProcessGroupGloo, and serves one such transport at a time.
// This needs the GIL. The transport is called without it.
std::unique_ptr<Transport> CreateGlooTransport(nb::handle backend);

// For atexit. Aborts the transports on which other threads wait, and stops
// those threads for good, as it does any that comes to wait later.
void EndGlooWaits();

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_GLOO_TRANSPORT_H_
