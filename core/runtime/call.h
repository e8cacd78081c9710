// One call on a communicator, from its admission to its outcome.
//
//   return RunCall(comm, {Operation::kBarrier, timeout, site},
//                  [](Call& call) { return ...; });

#ifndef TREECOMM_CORE_RUNTIME_CALL_H_
#define TREECOMM_CORE_RUNTIME_CALL_H_

#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/context.h"
#include "treecomm/core/runtime/operation.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/runtime/program.h"

namespace treecomm::internal {

struct CallSpec {
  Operation operation;
  Timeout timeout;
  CallSite site;
  bool check = true;
  int peer = -1;             // Whose counter numbers a send or a receive.
  uint64_t* runs = nullptr;  // The counter of a prepared pair.
};

class Call {
 public:
  // With a `program`, data moves are recorded there instead of being made.
  Call(Context& context, const CallSpec& spec, Program* program = nullptr);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // Fails if the communicator is closed or in use by another thread.
  absl::Status Begin();
  // Records an error, and puts the call's name in front of it.
  absl::Status Failed(const absl::Status& error);

  Context& context() const { return context_; }
  const Topology& topology() const { return context_.topology; }
  int rank() const { return context_.topology.rank; }
  int size() const { return context_.topology.size; }
  Link& link() const { return context_.link; }
  Device& device() const { return *context_.device; }
  Location location() const { return context_.location; }

  Operation operation() const { return operation_; }
  const CallInfo& info() const { return info_; }
  Program* program() const { return program_; }
  bool prepares() const { return program_ != nullptr; }
  // Preparing always checks.
  bool unchecked() const { return unchecked_; }
  InputRules input_rules() const {
    return {location(), prepares(), unchecked_};
  }

  // InvalidArgument unless `rank` is one of the communicator's.
  absl::Status CheckRank(std::string_view role, int rank) const;

  // For what fails on this rank alone while others count on it: closes the
  // communicator. ToHost and ToDevice can run out of memory without that.
  absl::Status Fatal(absl::Status status) const;
  template <typename T>
  absl::StatusOr<T> Fatal(absl::StatusOr<T> result) const {
    if (result.ok()) [[likely]]
      return result;
    return Fatal(std::move(result).status());
  }

  // Null for no bytes.
  absl::StatusOr<Buffer> Allocate(int64_t bytes) const;

  absl::Status Synchronize() const;

  // Marks a span of the call for traces and profilers.
  class Phase {
   public:
    Phase(const Call& call, std::string_view name) : call_(call), name_(name) {
      if (call.observed_) [[unlikely]]
        begin_ = call.BeginSpan(name);
    }
    Phase(const Phase&) = delete;
    Phase& operator=(const Phase&) = delete;
    ~Phase() {
      if (call_.observed_) [[unlikely]]
        call_.EndSpan(name_, 0, begin_);
    }

   private:
    const Call& call_;
    std::string_view name_;
    int64_t begin_ = 0;
  };

 private:
  int64_t BeginSpan(std::string_view name) const;
  void EndSpan(std::string_view name, uint64_t sequence, int64_t begin) const;

  Context& context_;
  const CallSpec& spec_;
  Program* const program_;
  const Operation operation_;
  const bool unchecked_;
  CallInfo info_;
  bool begun_ = false;
  bool observed_ = false;
  int64_t begin_time_ = 0;
  absl::StatusCode outcome_ = absl::StatusCode::kOk;
};

// `body` takes a Call, and returns a Status or a StatusOr.
template <typename Body>
std::invoke_result_t<Body, Call&> RunCall(Context& context,
                                          const CallSpec& spec, Body body,
                                          Program* program = nullptr) {
  Call call(context, spec, program);
  if (absl::Status begun = call.Begin(); !begun.ok()) return call.Failed(begun);
  auto result = body(call);
  if (result.ok()) [[likely]]
    return result;
  if constexpr (std::is_same_v<decltype(result), absl::Status>) {
    return call.Failed(result);
  } else {
    return call.Failed(result.status());
  }
}

template <typename Body>
std::invoke_result_t<Body, Call&> RunCall(Communicator& comm,
                                          const CallSpec& spec, Body body) {
  return RunCall(*CommunicatorAccess::context(comm), spec, std::move(body));
}

// Runs the same body so that it records its data moves.
absl::StatusOr<Prepared> PrepareCall(
    Communicator& comm, const CallSpec& spec,
    absl::FunctionRef<absl::StatusOr<std::vector<Tree>>(Call&)> body);
absl::StatusOr<Prepared> PrepareOneTreeCall(
    Communicator& comm, const CallSpec& spec,
    absl::FunctionRef<absl::StatusOr<Tree>(Call&)> body);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_CALL_H_
