#include "treecomm/tests/conformance/harness.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "treecomm/tests/model/generate.h"

namespace treecomm::model {
namespace {

// One fault tends to fail every later step of its case.
constexpr int kMaxFailuresShown = 4;

// What follows the operation's name in "AllReduce #41: ...", or else nothing.
std::string_view AfterOperation(std::string_view message) {
  const size_t space = message.find_first_of(" :");
  if (space == 0 || space == message.npos) return {};
  const std::string_view rest = message.substr(space);
  const size_t colon = rest.find_first_not_of("0123456789", 2);
  const bool named = absl::StartsWith(rest, " #") && colon != rest.npos &&
                     colon > 2 && rest.substr(colon, 2) == ": ";
  return named ? rest : std::string_view();
}

}  // namespace

Rank::Rank(Communicator& comm, Setting setting)
    : comm_(comm), setting_(std::move(setting)), random_(0) {
  Step("");
}

void Rank::Step(std::string step) {
  step_ = std::move(step);
  random_ = Random(absl::StrCat(setting_.name, "/", step_, "/", rank()));
}

void Rank::Fail(std::string_view message, CallSite site) {
  if (++failures_ > kMaxFailuresShown) return;
  setting_.report(
      site, absl::StrCat(setting_.name, step_.empty() ? "" : ", ", step_,
                         ", rank ", rank(), " of ", size(), ": ", message));
}

Tree Rank::Input(const Value& value, const PlaceOptions& options,
                 CallSite site) {
  const absl::StatusOr<Placed> placed =
      Placed::Create(comm_, {value}, random_, options);
  return ExpectOk(placed.status(), site) ? placed->trees()[0] : Tree();
}

Tree Rank::Out(const Value& value, CallSite site) {
  return Input(Poisoned(value), kWritableOnDevice, site);
}

Tensor Rank::OnDevice(const Value& tensor, CallSite site) {
  return Must(Input(tensor, kPlainOnDevice, site).as<Tensor>(), site);
}

bool Rank::Expect(bool condition, std::string_view expectation, CallSite site) {
  if (!condition) Fail(absl::StrCat("expected that ", expectation), site);
  return condition;
}

bool Rank::ExpectOk(const absl::Status& status, CallSite site) {
  if (!status.ok()) Fail(status.ToString(), site);
  return status.ok();
}

bool Rank::ExpectValue(const absl::StatusOr<Tree>& actual,
                       const Value& expected, CallSite site) {
  if (!ExpectOk(actual.status(), site)) return false;
  const absl::StatusOr<Value> value = Read(comm_, *actual);
  if (!ExpectOk(value.status(), site)) return false;
  const std::string difference = Difference(*value, expected);
  if (!difference.empty()) Fail(difference, site);
  return difference.empty();
}

void Rank::ExpectEq(std::string_view what, int64_t actual, int64_t expected,
                    CallSite site) {
  ExpectBetween(what, actual, expected, expected, site);
}

void Rank::ExpectBetween(std::string_view what, int64_t actual, int64_t low,
                         int64_t high, CallSite site) {
  if (actual >= low && actual <= high) return;
  Fail(absl::StrCat(what, ": got ", actual, ", expected ", low,
                    low == high ? "" : absl::StrCat(" to ", high)),
       site);
}

void Rank::ExpectError(const absl::Status& status, absl::StatusCode code,
                       const Mentions& mentions, CallSite site) {
  if (status.code() != code) {
    Fail(absl::StrCat("expected ", absl::StatusCodeToString(code), ", got ",
                      status.ToString()),
         site);
    return;
  }
  for (const std::string& mention : mentions) {
    if (absl::StrContains(status.message(), mention)) continue;
    Fail(absl::StrCat("expected '", mention, "' in ", status.ToString()), site);
  }
}

void Rank::ExpectSameOnAllRanks(std::string_view what, const std::string& mine,
                                CallSite site) {
  const std::string first =
      Must(Must(Broadcast(comm_, mine), site).as<std::string>(), site);
  if (mine == first) return;
  Fail(absl::StrCat(what, " is '", mine, "' here and '", first, "' on rank 0"),
       site);
}

void Rank::ExpectSharedError(const absl::Status& status, absl::StatusCode code,
                             const Mentions& mentions, CallSite site) {
  ExpectError(status, code, mentions, site);
  const std::string text(AfterOperation(status.message()));
  if (!status.ok() && text.empty()) {
    Fail(absl::StrCat("no call is named in ", status.ToString()), site);
  }
  if (ExpectOk(comm_.status(), site)) {
    ExpectSameOnAllRanks("the message", text, site);
  }
}

std::string RankName(int rank) { return absl::StrCat("rank ", rank); }

std::string RankRange(int first, int last) {
  return first == last ? RankName(first)
                       : absl::StrCat("ranks ", first, "-", last);
}

std::vector<Case>& Cases() {
  static auto* const cases = new std::vector<Case>();
  return *cases;
}

bool AddCase(const Case& added) {
  Cases().push_back(added);
  return true;
}

}  // namespace treecomm::model
