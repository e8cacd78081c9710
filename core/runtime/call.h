// One call on a communicator: its admission, number, deadline and outcome, and
// its access to the communicator's state.
//
//   return RunCall(state, {Operation::kSynchronize, timeout, site},
//                  [](Call& call) { return ...; });

#ifndef TREECOMM_CORE_RUNTIME_CALL_H_
#define TREECOMM_CORE_RUNTIME_CALL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/runtime/state.h"

namespace treecomm::internal {

struct CallSpec {
  Operation operation;
  Timeout timeout;
  CallSite site;
  bool check = true;
  int peer = -1;  // Whose counter numbers a send or a receive.
  // The state that a preparing call fills, or that a run repeats.
  PreparedState* prepared = nullptr;
};

class Call : public CallContext {
 public:
  Call(CommunicatorState& state, const CallSpec& spec);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // Waits for earlier asynchronous calls. Fails if the communicator is closed,
  // or in use by another thread.
  absl::Status Begin();
  // Records an error, and puts the call's name in front of it.
  absl::Status Failed(const absl::Status& error);

  CommunicatorState& state() const { return state_; }
  PreparedState* prepared() const { return spec_.prepared; }

  // Checks and encodes a tree as `input()`. With `tensors_only`, other leaves
  // stay on this rank and are not read.
  absl::Status ReadInput(const Tree& tree, bool tensors_only = false) {
    absl::Status status = state_.input.Read(
        tree, {location(), prepares(), unchecked(), tensors_only});
    if (uncut() && status.ok()) NoteStrides({&tree, 1}, *this);
    return status;
  }
  const EncodedTree& input() const { return state_.input; }

  Work& work() const { return state_.work; }
  // Runs the work, or keeps it if this call prepares.
  absl::Status FinishWork() {
    return work().Run(*this, state_.executor,
                      prepares() ? &prepared()->recording : nullptr);
  }

  // The T that the communicator keeps under `key`, or else the one that `make`
  // returns. T::Footprint gives its bytes. It lasts until this call ends.
  template <typename T, typename Make>
  absl::StatusOr<T*> Cached(Fingerprint key, Make make) {
    static char type_tag = 0;  // Gives each caller keys of its own.
    key.high ^= reinterpret_cast<uintptr_t>(&type_tag);
    if (auto* found = state_.cache.Use(key))
      return static_cast<T*>(found->get());
    absl::StatusOr<T> made = make();
    if (!made.ok()) return made.status();
    const int64_t bytes = made->Footprint();
    return static_cast<T*>(
        state_.cache.Insert(key, std::make_shared<T>(*std::move(made)), bytes)
            .get());
  }

 private:
  CommunicatorState& state_;
  const CallSpec& spec_;
  std::optional<Phase> whole_call_;  // Set once it has begun.
  absl::StatusCode outcome_ = absl::StatusCode::kOk;
};

// `body` takes a Call, and returns a Status or a StatusOr.
template <typename Body>
std::invoke_result_t<Body, Call&> RunCall(CommunicatorState& state,
                                          const CallSpec& spec, Body body) {
  Call call(state, spec);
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

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_CALL_H_
