#include "treecomm/tests/conformance/check_call.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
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

// One rank's part in one call.
class Checker {
 public:
  Checker(Rank& me, const Call& call, const Mode& mode, CallSite site)
      : me_(me), call_(call), mode_(mode), site_(site) {}

  Stats Run() {
    expected_ = Expected(call_, me_.rank());
    const bool bound = mode_.prepared || mode_.out == Out::kInPlace;
    inputs_ = Place(call_.inputs[me_.rank()], bound, mode_.place);
    const bool has_out = mode_.out != Out::kNone && call_.receives(me_.rank());
    if (has_out) MakeOut();
    const InvokeOptions options = {has_out ? &out_ : nullptr, mode_.copy,
                                   mode_.check};
    if (mode_.prepared) return RunPrepared(options);
    const Stats before = me_.comm().stats();
    const absl::StatusOr<std::vector<Tree>> results =
        Invoke(me_.comm(), call_, inputs_.trees(), options);
    const Stats cost = me_.comm().stats() - before;
    if (me_.ExpectOk(results.status(), site_)) CheckResults(*results);
    return cost;
  }

 private:
  Placed Place(const std::vector<Value>& values, bool bound,
               PlaceOptions options) {
    if (bound) options = {Where::kDevice, options.strided, /*writable=*/true};
    return me_.Must(Placed::Create(me_.comm(), values, me_.random(), options),
                    site_);
  }

  // The input whose leaves have the same paths as those of result `index`.
  const Tree* InputFor(int index) const {
    if (call_.op == Op::kAllToAll) return &inputs_.trees()[index];
    const bool gathers = call_.op == Op::kAllGather || call_.op == Op::kGather;
    return gathers && index != me_.rank() ? nullptr : &inputs_.trees()[0];
  }

  // Whether result `index` is this rank's own input, unchanged.
  bool StaysHere(int index) const {
    if (IsReduction(call_.op)) return false;
    if (call_.op == Op::kBroadcast) return me_.rank() == call_.root;
    if (call_.op == Op::kConcat) return me_.size() == 1;
    if (call_.op == Op::kSendRecv) return call_.src(me_.rank()) == me_.rank();
    return index == me_.rank();
  }

  void MakeOut() {
    std::vector<Value> values;
    for (const Value& value : expected_) {
      // Without an agreement, `out` is all that tells a rank the key order.
      values.push_back(
          Poisoned(mode_.check ? Shuffled(value, me_.random()) : value));
    }
    separate_ = Place(values, /*bound=*/true, mode_.place);
    out_ = separate_.trees();
    for (int i = 0; mode_.out == Out::kInPlace && i < std::ssize(out_); ++i) {
      if (InputFor(i) == nullptr) continue;
      const TensorsByPath mine = TensorsOf(*InputFor(i));
      for (const auto& [path, tensor] : TensorsOf(out_[i])) {
        const auto input = mine.find(path);
        if (input != mine.end() && input->second.dtype() == tensor.dtype() &&
            input->second.shape() == tensor.shape()) {
          const Tree leaf = Tree(input->second).WithTag(out_[i].At(path).tag());
          me_.ExpectOk(out_[i].Set(path, leaf), site_);
        }
      }
    }
  }

  Stats RunPrepared(const InvokeOptions& options) {
    Communicator& comm = me_.comm();
    Stats before = comm.stats();
    absl::StatusOr<Prepared> prepared =
        Prepare(comm, call_, inputs_.trees(), options);
    if (!me_.ExpectOk(prepared.status(), site_)) return {};
    Stats cost = comm.stats() - before;
    me_.ExpectEq("tensor bytes moved by preparing",
                 cost.bytes_sent + cost.bytes_received, 0, site_);
    CheckUnwritten({});
    for (int run = 0; run < 2; ++run) {
      if (run > 0) RefillInputs();
      before = comm.stats();
      if (!me_.ExpectOk(prepared->Run(), site_)) return {};
      cost = comm.stats() - before;
      me_.ExpectEq("control bytes of a Run", cost.control_bytes, 0, site_);
      CheckResults(ResultsOf(call_, *prepared));
    }
    return cost;
  }

  void RefillInputs() {
    Random shared(TensorBytes(call_.inputs[0][0]));
    for (std::vector<Value>& trees : call_.inputs) {
      for (Value& tree : trees) tree = Refilled(std::move(tree), shared);
    }
    expected_ = Expected(call_, me_.rank());
    me_.ExpectOk(inputs_.Write(me_.comm(), call_.inputs[me_.rank()]), site_);
  }

  void CheckResults(const std::vector<Tree>& results) {
    me_.ExpectEq("trees", std::ssize(results), std::ssize(expected_), site_);
    if (results.size() != expected_.size()) return;
    for (int i = 0; i < std::ssize(results); ++i) {
      if (me_.ExpectValue(results[i], expected_[i], site_)) {
        CheckMemory(results[i], i);
      }
    }
    CheckUnwritten(out_);
    // Where the model leaves some room, ranks must still agree.
    if (call_.op == Op::kAllReduce && TensorBytes(expected_[0]) > 4096) {
      const Value sum = me_.Must(Read(me_.comm(), results[0]), site_);
      me_.ExpectSameOnAllRanks("the result's checksum",
                               absl::StrCat(Checksum(sum)), site_);
    }
  }

  void CheckMemory(const Tree& result, int index) {
    TensorsByPath outs =
        out_.empty() ? TensorsByPath() : TensorsOf(out_[index]);
    TensorsByPath own =
        StaysHere(index) ? TensorsOf(*InputFor(index)) : TensorsByPath();
    for (const auto& entry : TensorsOf(result)) {
      const Path& path = entry.first;
      const Tensor& tensor = entry.second;
      const auto expect = [&](bool condition, std::string_view what) {
        if (condition) return;
        me_.Expect(false,
                   absl::StrCat(tensor.ToString(), " at ", PathToString(path),
                                " of result ", index, " ", what),
                   site_);
      };
      expect(tensor.location() == me_.comm().location(), "is on the device");
      if (!out_.empty()) {
        expect(IsSameView(tensor, outs[path]), "is the tensor of `out`");
        continue;
      }
      expect(tensor.is_contiguous(), "is contiguous");
      if (tensor.num_bytes() == 0) continue;
      if (mode_.copy || IsReduction(call_.op)) {
        expect(!inputs_.Contains(tensor) && !tensor.is_read_only(),
               "has writable memory of its own");
      } else if (const auto input = own.find(path);
                 input != own.end() && !mode_.prepared &&
                 input->second.is_contiguous() &&
                 input->second.location() == tensor.location()) {
        expect(tensor.data() == input->second.data(), "shares its input");
        expect(tensor.is_read_only() == input->second.is_read_only(),
               "is as writable as its input");
      }
    }
  }

  void CheckUnwritten(const std::vector<Tree>& outs) {
    me_.ExpectOk(inputs_.CheckUnwritten(me_.comm(), outs), site_);
    me_.ExpectOk(separate_.CheckUnwritten(me_.comm(), outs), site_);
  }

  Rank& me_;
  Call call_;
  Mode mode_;
  CallSite site_;
  std::vector<Value> expected_;
  Placed inputs_;
  Placed separate_;
  std::vector<Tree> out_;
};

}  // namespace

std::pair<Call, std::vector<Tree>> Uniform(const Rank& me, Call call,
                                           const Tree& tree) {
  call.inputs.resize(me.size());
  const int count = call.op == Op::kAllToAll ? me.size() : 1;
  return {std::move(call), std::vector<Tree>(count, tree)};
}

Stats CheckCall(Rank& me, const Call& call, const Mode& mode, CallSite site) {
  return Checker(me, call, mode, site).Run();
}

Stats CheckCall(Rank& me, const Call& call, absl::FunctionRef<Value(int)> input,
                const Mode& mode, CallSite site) {
  return CheckCall(me, WithInputs(call, me.size(), input), mode, site);
}

absl::Status Try(Rank& me, const Call& call, const Tree& tree,
                 const InvokeOptions& options) {
  const auto [sized, trees] = Uniform(me, call, tree);
  return Invoke(me.comm(), sized, trees, options).status();
}

absl::Status TryPrepare(Rank& me, const Call& call, const Tree& tree,
                        const InvokeOptions& options) {
  const auto [sized, trees] = Uniform(me, call, tree);
  return Prepare(me.comm(), sized, trees, options).status();
}

Call Rooted(Op op, int root) {
  return {.op = op, .root = HasRoot(op) ? root : 0};
}

}  // namespace treecomm::model
