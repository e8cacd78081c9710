// One rank's part in a Script, on a real communicator: it lays out the tensors,
// makes the call, and compares all that the operations promise.
//
//   absl::StatusOr<Trial> trial = Trial::Create(comm, script, mode, random);
//   absl::Status status = trial->Start();
//   if (status.ok()) status = trial->Check();
//
// The checks never communicate with other ranks.

#ifndef TREECOMM_TESTS_MODEL_TRIAL_H_
#define TREECOMM_TESTS_MODEL_TRIAL_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/tests/model/placed.h"
#include "treecomm/tests/model/script.h"

namespace treecomm::model {

enum class Out {
  kNone,
  // Strided tensors of its own, with keys in another order.
  kSeparate,
  // The input leaf at the same path wherever that fits, and else as above.
  kInPlace,
};

// How one rank makes a call. Ranks must agree on `check` and `prepared`.
struct Mode {
  // An unchecked call that needs one gets one.
  Out out = Out::kNone;
  bool copy = false;
  bool check = true;
  bool prepared = false;
  // Through Submit, and then waited for.
  bool submitted = false;
  // Of the inputs. In place or prepared, they are writable and on the device.
  PlaceOptions place = {};
};

// `shared` with random choices of what a rank may choose alone. It keeps an
// `out` of kNone.
Mode RandomMode(Mode shared, Random& random);

class Trial {
 public:
  // `comm` must outlive it.
  static absl::StatusOr<Trial> Create(Communicator& comm,
                                      std::shared_ptr<const Script> script,
                                      const Mode& mode, Random& random);

  // These two return what treecomm did. Start makes the call, or prepares it.
  absl::Status Start();
  absl::Status Run();

  // Writes the inputs of a Script::Refilled over the present ones.
  absl::Status Refill(std::shared_ptr<const Script> script);

  // After a Start or a Run that was OK: the results' values, bits, layout,
  // location and memory, the bytes that moved, and that nothing else was
  // written.
  absl::Status Check() const;
  // After any.
  absl::Status CheckUnwritten(bool but_for_out) const;

  const Script& script() const { return *script_; }
  const Mode& mode() const { return mode_; }
  // Of the latest Start or Run.
  const std::vector<Tree>& results() const { return results_; }
  const Stats& cost() const { return cost_; }
  // The inputs, `out` and results.
  std::vector<Tree> trees() const;

 private:
  Trial(Communicator& comm, std::shared_ptr<const Script> script, Mode mode,
        Random& random);

  absl::StatusOr<Placed> Place(const std::vector<Value>& values, bool bound);
  absl::Status StartHere(Communicator& comm);
  absl::Status MakeOut();
  absl::Status CheckCost() const;
  absl::Status CheckMemory(int index) const;

  Communicator* comm_;
  std::shared_ptr<const Script> script_;
  Role role_;
  Mode mode_;
  Random random_;
  Placed inputs_;
  Placed separate_;
  std::vector<Tree> out_;
  std::optional<Prepared> prepared_;
  bool has_run_ = false;
  std::vector<Tree> results_;
  Stats cost_;
};

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_TRIAL_H_
