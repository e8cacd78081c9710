// What treecomm/_reports.py shows: counters, and the cost of a reshard.

#ifndef TREECOMM_PYTHON_NATIVE_REPORTS_H_
#define TREECOMM_PYTHON_NATIVE_REPORTS_H_

#include "treecomm/core/runtime/stats.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

nb::object MakeStats(const Stats& stats);

// explain, explain_command and parse_bytes.
void DefineReports(nb::module_& module);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_REPORTS_H_
