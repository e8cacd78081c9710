// After Abort, the core may call nothing on a transport but Abandon.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/core/treecomm.h"

namespace treecomm {
namespace {

// Rank 0 of 2, whose peer sends the same slots and moves no data. `on_call`
// runs in each call that may block, and gives its result.
class EchoTransport final : public Transport {
 public:
  EchoTransport(std::function<absl::Status()> on_call, std::string& late_calls)
      : on_call_(std::move(on_call)), late_calls_(late_calls) {}

  int rank() const override { return 0; }
  int size() const override { return 2; }
  TransportTraits traits() const override { return {.name = "echo"}; }
  int world_rank() const override { return Note("world_rank"); }
  int64_t Now() const override { return Note("Now"); }

  absl::Status ExchangeSlots(const CallInfo&, Bytes mine, size_t,
                             absl::Span<Bytes> all) override {
    Note("ExchangeSlots");
    slot_.assign(mine.begin(), mine.end());
    all[0] = all[1] = slot_;
    return on_call_();
  }
  absl::Status ExchangeOnHost(const CallInfo&,
                              absl::Span<const Transfer>) override {
    Note("ExchangeOnHost");
    return on_call_();
  }
  absl::Status Enqueue(const CallInfo&, absl::Span<const Transfer>) override {
    Note("Enqueue");
    return on_call_();
  }
  absl::Status Synchronize(const CallInfo&) override {
    Note("Synchronize");
    return on_call_();
  }
  absl::StatusOr<std::unique_ptr<Transport>> Split(
      const CallInfo&, absl::Span<const int>) override {
    Note("Split");
    return absl::AbortedError("it cannot split");
  }
  void Abort(const absl::Status&) override { aborted_ = true; }

 private:
  int Note(std::string_view call) const {
    if (aborted_) absl::StrAppend(&late_calls_, " ", call);
    return 0;
  }

  const std::function<absl::Status()> on_call_;
  std::string& late_calls_;
  std::vector<std::byte> slot_;
  bool aborted_ = false;
};

// At each of its transport calls in turn, the operation passes its deadline, or
// succeeds just as another thread aborts.
void ExpectNoCallAfterAbort(
    absl::FunctionRef<absl::Status(Communicator&)> operation, int calls) {
  for (const bool times_out : {false, true}) {
    for (int fatal_call = 0; fatal_call < calls; ++fatal_call) {
      std::optional<Communicator> comm;
      std::string late_calls;
      int count = 0;
      const auto on_call = [&] {
        if (count++ != fatal_call) return absl::OkStatus();
        if (times_out) return absl::DeadlineExceededError("too late");
        comm->Abort();
        return absl::OkStatus();
      };
      comm =
          Communicator::Create(
              std::make_unique<EchoTransport>(on_call, late_calls),
              CreateHostDevice(),
              {.staging_bytes = 16 << 10, .trace = std::make_shared<Trace>()})
              .value();
      EXPECT_EQ(operation(*comm).code(),
                times_out ? absl::StatusCode::kDeadlineExceeded
                          : absl::StatusCode::kAborted);
      EXPECT_EQ(late_calls, "") << "after call " << fatal_call;
    }
  }
}

TEST(ClosingTest, BetweenTheRoundsOfACall) {
  const Tree tree = Tensor::Of(std::vector<float>(20'000));
  ExpectNoCallAfterAbort(
      [&](Communicator& comm) { return Broadcast(comm, tree).status(); }, 4);
}

TEST(ClosingTest, BetweenTheRoundsOfAPreparedRun) {
  const Tree tree = Tensor::Of(std::vector<float>(20'000));
  ExpectNoCallAfterAbort(
      [&](Communicator& comm) {
        absl::StatusOr<Prepared> prepared = PrepareBroadcast(comm, tree);
        return prepared.ok() ? prepared->Run() : prepared.status();
      },
      4);
}

TEST(ClosingTest, BeforeASplit) {
  ExpectNoCallAfterAbort(
      [](Communicator& comm) { return Split(comm, 0).status(); }, 1);
}

}  // namespace
}  // namespace treecomm
