// treecomm.SequenceSplit, and how heads are dealt. All of this needs the GIL.

#ifndef TREECOMM_PYTHON_NATIVE_SPLITS_H_
#define TREECOMM_PYTHON_NATIVE_SPLITS_H_

#include <cstdint>
#include <vector>

#include "treecomm/core/layout/sequence_split.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

SequenceOrder ToSequenceOrder(nb::handle name);
// The bounds of documents, from a list or an array.
std::vector<int64_t> ToBounds(nb::handle documents);

void DefineSplits(nb::module_& module);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_SPLITS_H_
