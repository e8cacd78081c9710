#include "treecomm/tests/model/trial.h"

#include <map>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/tests/model/generate.h"

namespace treecomm::model {
namespace {

using TensorsByPath = std::map<Path, Tensor>;

TensorsByPath TensorsOf(const Tree& tree) {
  TensorsByPath tensors;
  std::vector<Path> paths = tree.paths();
  for (size_t i = 0; i < paths.size(); ++i) {
    if (const auto* tensor = tree.leaves()[i].get_if<Tensor>()) {
      tensors.emplace(std::move(paths[i]), *tensor);
    }
  }
  return tensors;
}

bool IsSameView(const Tensor& a, const Tensor& b) {
  return a.num_bytes() == 0 ||
         (a.data() == b.data() && a.shape() == b.shape() &&
          a.strides() == b.strides());
}

}  // namespace

Mode RandomMode(Mode shared, Random& random) {
  if (shared.out != Out::kNone) {
    shared.out = random.Pick({Out::kNone, Out::kSeparate, Out::kInPlace});
  }
  shared.copy = random.OneIn(3);
  // Contiguous tensors take paths of their own, straight to the transport.
  shared.place.strided = !random.OneIn(4);
  shared.submitted = random.OneIn(4);
  return shared;
}

Trial::Trial(Communicator& comm, std::shared_ptr<const Script> script,
             Mode mode, Random& random)
    : comm_(&comm),
      script_(std::move(script)),
      role_(script_->RoleOf(comm.rank())),
      mode_(mode),
      random_(random.Next()) {
  if (role_.only_writes_out) {
    mode_.out = Out::kSeparate;
  } else if (!role_.chooses_memory) {
    mode_.out = Out::kNone;
    mode_.copy = false;
  } else if (!mode_.check && role_.needs_out_if_unchecked &&
             mode_.out == Out::kNone) {
    mode_.out = Out::kSeparate;
  }
}

absl::StatusOr<Trial> Trial::Create(Communicator& comm,
                                    std::shared_ptr<const Script> script,
                                    const Mode& mode, Random& random) {
  Trial trial(comm, std::move(script), mode, random);
  TC_ASSIGN_OR_RETURN(trial.inputs_,
                      trial.Place(trial.role_.inputs,
                                  mode.prepared || mode.out == Out::kInPlace));
  if (trial.mode_.out != Out::kNone) TC_RETURN_IF_ERROR(trial.MakeOut());
  return trial;
}

absl::StatusOr<Placed> Trial::Place(const std::vector<Value>& values,
                                    bool bound) {
  const PlaceOptions writable = {Where::kDevice, mode_.place.strided, true};
  return Placed::Create(*comm_, values, random_,
                        bound ? writable : mode_.place);
}

absl::Status Trial::MakeOut() {
  std::vector<Value> values;
  for (const Value& value : role_.results) {
    // Without an agreement, `out` is all that tells a rank the key order.
    values.push_back(Poisoned(mode_.check ? Shuffled(value, random_) : value));
  }
  TC_ASSIGN_OR_RETURN(separate_, Place(values, /*bound=*/true));
  out_ = separate_.trees();
  if (mode_.out != Out::kInPlace) return absl::OkStatus();
  for (const auto& [result, input] : role_.input_of) {
    const TensorsByPath mine = TensorsOf(inputs_.trees()[input]);
    Tree& out = out_[result];
    for (const auto& [path, tensor] : TensorsOf(out)) {
      const auto found = mine.find(path);
      if (found != mine.end() && found->second.dtype() == tensor.dtype() &&
          found->second.shape() == tensor.shape()) {
        TC_RETURN_IF_ERROR(
            out.Set(path, Tree(found->second).WithTag(out.At(path).tag())));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Trial::Start() {
  if (!mode_.submitted) return StartHere(*comm_);
  return Submit(*comm_, [this](Communicator& comm) { return StartHere(comm); })
      .Wait();
}

absl::Status Trial::StartHere(Communicator& comm) {
  const InvokeOptions options = {mode_.out == Out::kNone ? nullptr : &out_,
                                 mode_.copy, mode_.check};
  const Stats before = comm_->stats();
  if (mode_.prepared) {
    TC_ASSIGN_OR_RETURN(
        prepared_, script_->Prepare(comm, inputs_.trees(), random_, options));
  } else {
    TC_ASSIGN_OR_RETURN(
        results_, script_->Invoke(comm, inputs_.trees(), random_, options));
  }
  cost_ = comm_->stats() - before;
  return absl::OkStatus();
}

absl::Status Trial::Run() {
  if (!prepared_.has_value()) return absl::InternalError("nothing is prepared");
  const Stats before = comm_->stats();
  has_run_ = true;
  TC_RETURN_IF_ERROR(mode_.submitted ? Submit(*prepared_).Wait()
                                     : prepared_->Run());
  cost_ = comm_->stats() - before;
  results_ = role_.only_writes_out ? out_ : script_->ResultsOf(*prepared_);
  return absl::OkStatus();
}

absl::Status Trial::Refill(std::shared_ptr<const Script> script) {
  script_ = std::move(script);
  role_ = script_->RoleOf(comm_->rank());
  return inputs_.Write(*comm_, role_.inputs);
}

absl::Status Trial::Check() const {
  if (mode_.prepared && !has_run_) {
    if (cost_.bytes_sent + cost_.bytes_received != 0) {
      return absl::InternalError("preparing moved tensors");
    }
    return CheckUnwritten(/*but_for_out=*/false);
  }
  if (results_.size() != role_.results.size()) {
    return absl::InternalError(absl::StrCat(
        "got ", results_.size(), " trees, expected ", role_.results.size()));
  }
  for (int i = 0; i < std::ssize(results_); ++i) {
    TC_ASSIGN_OR_RETURN(const Value value, Read(*comm_, results_[i]));
    const std::string difference = Difference(value, role_.results[i]);
    if (!difference.empty()) return absl::InternalError(difference);
    TC_RETURN_IF_ERROR(CheckMemory(i));
  }
  TC_RETURN_IF_ERROR(CheckUnwritten(/*but_for_out=*/true));
  return CheckCost();
}

absl::Status Trial::CheckCost() const {
  if ((mode_.prepared || !mode_.check) && cost_.control_bytes != 0) {
    return absl::InternalError("a call with no agreement sent control bytes");
  }
  if (cost_.bytes_received < role_.least_bytes ||
      cost_.bytes_received > role_.most_bytes) {
    return absl::InternalError(
        absl::StrCat("received ", cost_.bytes_received, " bytes, expected ",
                     role_.least_bytes, " to ", role_.most_bytes));
  }
  return absl::OkStatus();
}

absl::Status Trial::CheckMemory(int index) const {
  TensorsByPath outs = out_.empty() ? TensorsByPath() : TensorsOf(out_[index]);
  const TensorsByPath own =
      index == role_.own ? TensorsOf(inputs_.trees()[role_.input_of.at(index)])
                         : TensorsByPath();
  const auto broken_promise = [&](const Path& path,
                                  const Tensor& tensor) -> std::string_view {
    if (tensor.location() != comm_->location()) return "is not on the device";
    if (!out_.empty()) {
      return IsSameView(tensor, outs[path]) ? "" : "is not the tensor of `out`";
    }
    if (tensor.num_bytes() == 0) return "";
    const auto found = own.find(path);
    const bool may_share = !mode_.copy && found != own.end() &&
                           found->second.location() == tensor.location();
    if (may_share && role_.may_keep_strides) {
      if (IsSameView(tensor, found->second)) return "";
      if (role_.kept.contains(path)) return "is not its input";
    }
    if (!tensor.is_contiguous()) return "is not contiguous";
    if ((mode_.copy || role_.never_shares) &&
        (inputs_.Contains(tensor) || tensor.is_read_only())) {
      return "has no writable memory of its own";
    }
    if (!may_share || mode_.prepared || !role_.runs.contains(path) ||
        !found->second.is_contiguous()) {
      return "";
    }
    const Tensor& input = found->second;
    const uintptr_t offset = reinterpret_cast<uintptr_t>(tensor.data()) -
                             reinterpret_cast<uintptr_t>(input.data());
    if (offset >
        static_cast<uintptr_t>(input.num_bytes() - tensor.num_bytes())) {
      return "does not share its input";
    }
    return tensor.is_read_only() == input.is_read_only()
               ? ""
               : "is not as writable as its input";
  };
  for (const auto& [path, tensor] : TensorsOf(results_[index])) {
    const std::string_view broken = broken_promise(path, tensor);
    if (broken.empty()) continue;
    return absl::InternalError(absl::StrCat(tensor.ToString(), " at ",
                                            PathToString(path), " of result ",
                                            index, " ", broken));
  }
  return absl::OkStatus();
}

absl::Status Trial::CheckUnwritten(bool but_for_out) const {
  absl::Span<const Tree> outs;
  if (but_for_out) outs = out_;
  TC_RETURN_IF_ERROR(inputs_.CheckUnwritten(*comm_, outs));
  return out_.empty() ? absl::OkStatus()
                      : separate_.CheckUnwritten(*comm_, outs);
}

std::vector<Tree> Trial::trees() const {
  std::vector<Tree> all = inputs_.trees();
  all.insert(all.end(), out_.begin(), out_.end());
  all.insert(all.end(), results_.begin(), results_.end());
  return all;
}

}  // namespace treecomm::model
