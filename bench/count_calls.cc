// count_calls WORKLOAD CALLS: the program behind bench/instructions. It runs a
// workload on two simulated ranks that sleep when they wait, and prints a line
// for each rank: the rank, the leaves, and then the rounds, heap
// allocations and heap bytes of one call.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <new>
#include <string>
#include <vector>

#include "absl/base/attributes.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "treecomm/bench/workloads/workload.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/simulator.h"

namespace {

thread_local int64_t allocations = 0;
thread_local int64_t allocated_bytes = 0;

void* Counted(void* memory, size_t bytes) {
  if (memory == nullptr) throw std::bad_alloc();
  ++allocations;
  allocated_bytes += static_cast<int64_t>(bytes);
  return memory;
}

}  // namespace

// The library's other forms of new and delete call these.
void* operator new(size_t bytes) { return Counted(std::malloc(bytes), bytes); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  const auto unit = static_cast<size_t>(alignment);
  return Counted(std::aligned_alloc(unit, (bytes / unit + 1) * unit), bytes);
}
ABSL_ATTRIBUTE_NOINLINE void operator delete(void* memory) noexcept {
  std::free(memory);
}
ABSL_ATTRIBUTE_NOINLINE void operator delete(void* memory, size_t) noexcept {
  std::free(memory);
}

namespace treecomm::bench {

absl::Status Repeat(const Job& job, int calls) {
  for (int i = 0; i < calls; ++i) TC_RETURN_IF_ERROR(job.run(nullptr));
  return absl::OkStatus();
}

// Callgrind counts inside this function alone.
template <int kRank>
ABSL_ATTRIBUTE_NOINLINE absl::Status CountedCalls(const Job& job, int calls) {
  // Keeps the compiler from merging the two functions, or leaving them early.
  volatile int rank = kRank;
  absl::Status status = Repeat(job, calls);
  rank = rank + 1;
  return status;
}

absl::Status RunRank(Communicator& comm, const Workload& workload, int calls) {
  TC_ASSIGN_OR_RETURN(const Job job, workload.build(comm, /*shrink=*/1));
  TC_RETURN_IF_ERROR(Repeat(job, 3));
  const Stats before = comm.stats();
  allocations = allocated_bytes = 0;
  TC_RETURN_IF_ERROR(comm.rank() == 0 ? CountedCalls<0>(job, calls)
                                      : CountedCalls<1>(job, calls));
  const auto each = [&](int64_t total) {
    return static_cast<double>(total) / calls;
  };
  std::printf("%d %zu %.1f %.1f %.0f\n", comm.rank(), job.leaves.size(),
              each((comm.stats() - before).rounds), each(allocations),
              each(allocated_bytes));
  return absl::OkStatus();
}

absl::Status Main(const std::vector<std::string>& arguments) {
  int calls = 0;
  if (arguments.size() != 2 || !absl::SimpleAtoi(arguments[1], &calls) ||
      calls < 1) {
    return absl::InvalidArgumentError("usage: count_calls WORKLOAD CALLS");
  }
  TC_ASSIGN_OR_RETURN(const std::vector<Workload> found,
                      FindWorkloads({arguments[0]}));
  if (found.size() != 1) return absl::InvalidArgumentError("name one workload");
  return Simulate(
      2, [&](Communicator& comm) { return RunRank(comm, found[0], calls); },
      {.spin = false});
}

}  // namespace treecomm::bench

int main(int argc, char** argv) {
  const absl::Status status = treecomm::bench::Main({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
