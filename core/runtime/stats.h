// Stats. It is defined in a lower layer, where calls are counted.

#ifndef TREECOMM_CORE_RUNTIME_STATS_H_
#define TREECOMM_CORE_RUNTIME_STATS_H_

#include "treecomm/core/call/stats.h"

#endif  // TREECOMM_CORE_RUNTIME_STATS_H_
