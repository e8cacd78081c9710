// Trace. It is defined in a lower layer, where calls are timed.

#ifndef TREECOMM_CORE_RUNTIME_TRACE_H_
#define TREECOMM_CORE_RUNTIME_TRACE_H_

#include "treecomm/core/call/trace.h"

#endif  // TREECOMM_CORE_RUNTIME_TRACE_H_
