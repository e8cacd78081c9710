// The conformance suite's cases say what each rank does.
//
//   CONFORMANCE_CASE(Broadcast, CarriesText, .min_ranks = 2) {
//     Tree tree = me.rank() == 0 ? Tree("go") : Tree();
//     me.ExpectValue(Broadcast(me.comm(), tree), "go");
//   }
//
// Ranks may be processes, so they share no memory, and a device's memory may be
// unreadable, so results are read through Rank. A failed expectation does not
// end a case: the ranks stay in step, and nobody waits for a deadline.
//
// A communicator can be slow to create. The cases of a group therefore share
// one for each number of ranks, and are together one GoogleTest test. Any file
// here whose name ends in _cases.cc is part of the suite. main.cc has the
// flags.

#ifndef TREECOMM_TESTS_CONFORMANCE_HARNESS_H_
#define TREECOMM_TESTS_CONFORMANCE_HARNESS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/tests/model/placed.h"
#include "treecomm/tests/model/random.h"
#include "treecomm/tests/model/value.h"

namespace treecomm::model {

// Texts that an error message must contain.
using Mentions = std::vector<std::string>;

// One rank's part in one case. Only that rank's thread uses it.
class Rank {
 public:
  // What the harness gives a case.
  struct Setting {
    std::string name;
    std::vector<uint64_t> seeds;
    void (*report)(CallSite site, const std::string& message);
  };

  Rank(Communicator& comm, Setting setting);

  // The same case on a communicator split from this one.
  Rank On(Communicator& comm) const { return {comm, setting_}; }

  Communicator& comm() const { return comm_; }
  int rank() const { return comm_.rank(); }
  int size() const { return comm_.size(); }
  int last() const { return size() - 1; }
  bool is_last() const { return rank() == last(); }
  // The neighbours in a ring.
  int right() const { return (rank() + 1) % size(); }
  int left() const { return (rank() + last()) % size(); }

  // The seeds that a random case goes through, the same on every rank.
  const std::vector<uint64_t>& seeds() const { return setting_.seeds; }
  // For choices that this rank makes alone.
  Random& random() { return random_; }

  // Says what the case is doing, in the failures that follow. It also seeds
  // random(), so a step makes the same choices when it is run by itself.
  void Step(std::string step);

  // A tree that holds `value`, by default with random strides and locations.
  Tree Input(const Value& value, const PlaceOptions& options = {},
             CallSite site = {});
  // A writable tree on the device, like `value` but with other elements.
  Tree Out(const Value& value, CallSite site = {});
  // A contiguous, writable tensor on the device.
  Tensor OnDevice(const Value& tensor, CallSite site = {});

  // The value, or else a failure and a default one.
  template <typename T>
  T Must(absl::StatusOr<T> result, CallSite site = {}) {
    return ExpectOk(result.status(), site) ? *std::move(result) : T();
  }

  // These three return whether they passed.
  bool Expect(bool condition, std::string_view expectation, CallSite site = {});
  bool ExpectOk(const absl::Status& status, CallSite site = {});
  bool ExpectValue(const absl::StatusOr<Tree>& actual, const Value& expected,
                   CallSite site = {});

  void ExpectEq(std::string_view what, int64_t actual, int64_t expected,
                CallSite site = {});
  void ExpectBetween(std::string_view what, int64_t actual, int64_t low,
                     int64_t high, CallSite site = {});
  void ExpectError(const absl::Status& status, absl::StatusCode code,
                   const Mentions& mentions, CallSite site = {});

  // Every rank calls these two, which communicate.
  void ExpectSameOnAllRanks(std::string_view what, const std::string& mine,
                            CallSite site = {});
  // The error names its call, is the same on every rank, and leaves the
  // communicator usable.
  void ExpectSharedError(const absl::Status& status, absl::StatusCode code,
                         const Mentions& mentions, CallSite site = {});

 private:
  void Fail(std::string_view message, CallSite site);

  Communicator& comm_;
  Setting setting_;
  std::string step_;
  Random random_;
  int failures_ = 0;
};

inline constexpr auto kMismatch = absl::StatusCode::kFailedPrecondition;
inline constexpr auto kBadInput = absl::StatusCode::kInvalidArgument;
inline constexpr auto kPastLimit = absl::StatusCode::kResourceExhausted;

// "rank 3" or "ranks 0-2", as messages put it.
std::string RankName(int rank);
std::string RankRange(int first, int last);

struct CaseOptions {
  // It runs on those of 1, 2, 3, 4, 7 and 8 ranks that are in this range.
  int min_ranks = 1;
  int max_ranks = 8;
  int64_t staging_bytes = CommunicatorOptions().staging_bytes;
  // A case that closes or moves its communicator gets one of its own.
  bool closes = false;
};

struct Case {
  std::string_view group;
  std::string_view name;
  void (*function)(Rank& me);
  CaseOptions options;
  CallSite site;
};

// All cases, in the same order in every process.
std::vector<Case>& Cases();
bool AddCase(const Case& added);

}  // namespace treecomm::model

// The arguments after `name` are designated initializers of CaseOptions.
#define CONFORMANCE_CASE(group, name, ...)                                 \
  void group##name(::treecomm::model::Rank& me);                           \
  [[maybe_unused]] const bool k##group##name = ::treecomm::model::AddCase( \
      {#group, #name, group##name, {__VA_ARGS__}, {__FILE__, __LINE__}});  \
  void group##name(::treecomm::model::Rank& me)

#endif  // TREECOMM_TESTS_CONFORMANCE_HARNESS_H_
