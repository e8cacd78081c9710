#include "treecomm/python/native/communicator.h"

#include <new>
#include <string>

#include "absl/strings/str_cat.h"

namespace treecomm::python {
namespace {

thread_local void* stream_of_this_thread = nullptr;
thread_local const Communicator* calling_back = nullptr;

}  // namespace

CallbackScope::CallbackScope(const Communicator* comm)
    : outer_(std::exchange(calling_back, comm)) {}

CallbackScope::~CallbackScope() { calling_back = outer_; }

void* StreamOfThisThread() { return stream_of_this_thread; }

absl::Status CloseForLackOfMemory(Communicator& comm) {
  const std::string why =
      absl::StrCat("rank ", comm.rank(), " ran out of memory in a call");
  comm.Abort(why);
  return absl::ResourceExhaustedError(why);
}

void PythonCommunicator::Block(absl::FunctionRef<void()> body) const {
  if (calling_back == core.get()) [[unlikely]] {
    static constexpr std::string_view kWhy =
        "a future's callback used the communicator of its call; give it one "
        "from duplicate()";
    WithoutGil([this] { core->Abort(kWhy); });
    Raise(absl::InvalidArgumentError(kWhy));
  }
  if (current_stream) {
    stream_of_this_thread = PyLong_AsVoidPtr(current_stream().ptr());
  }
  try {
    Interruptibly(body, [this] { core->Abort("interrupted by Ctrl-C"); });
  } catch (const std::bad_alloc&) {
    absl::Status error;
    WithoutGil([&] { error = CloseForLackOfMemory(*core); });
    Raise(error);
  }
}

}  // namespace treecomm::python
