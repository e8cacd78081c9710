// Counts what passes through operator new, which heap.cc replaces. Sanitizers
// replace it too, so a test that links this is tagged nosan.

#ifndef TREECOMM_TESTS_HEAP_H_
#define TREECOMM_TESTS_HEAP_H_

#include <cstdint>

namespace treecomm {

// Of the calling thread, since it started.
int64_t HeapAllocations();

// Of all threads.
int64_t LiveHeapBytes();

}  // namespace treecomm

#endif  // TREECOMM_TESTS_HEAP_H_
