#include "treecomm/python/native/torch_gloo.h"

#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "dlpack/dlpack.h"
#include "treecomm/core/tensor/dlpack.h"
#include "treecomm/core/tensor/tensor.h"
#include "treecomm/python/native/arrays.h"

namespace treecomm::python {
namespace {

using Request = GlooLibrary::Request;

// Only a KeyboardInterrupt or the like is kept for Raise: Gloo also fails on
// purpose, and on threads that never raise.
absl::Status ToStatus(const nb::python_error& error) {
  if (!error.matches(PyExc_Exception))
    return absl::AbortedError(Capture(error));
  try {
    return absl::AbortedError(TextOf(nb::str(error.value())));
  } catch (const nb::python_error& next) {  // str() raises a pending Ctrl-C.
    return absl::AbortedError(Capture(next));
  }
}

nb::object ToTimedelta(nb::handle timedelta, std::chrono::milliseconds time) {
  return timedelta(0, std::chrono::duration<double>(time).count());
}

// PyTorch has no read-only tensors, and a send does not write.
Tensor WithoutReadOnlyFlag(const Tensor& tensor) {
  DLManagedTensorVersioned* const exported = Check(ToDLPack(tensor));
  exported->flags = 0;
  return Check(FromDLPack(exported));
}

class TorchRequest final : public Request {
 public:
  TorchRequest(nb::object work, nb::handle timedelta)
      : work_(Share(std::move(work))), timedelta_(timedelta) {}

  absl::Status Wait(std::chrono::milliseconds timeout) override {
    try {
      nb::handle(work_.get()).attr("wait")(ToTimedelta(timedelta_, timeout));
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      return ToStatus(error);
    }
  }

 private:
  const SharedObject work_;
  const nb::handle timedelta_;  // Its module holds it.
};

class TorchGroup final : public GlooLibrary::Group {
 public:
  TorchGroup(const nb::object& connected, SharedObject timedelta)
      : objects_(new Objects{Share(connected), Share(connected[0].attr("send")),
                             Share(connected[0].attr("recv")),
                             std::move(timedelta)}) {}

  // In a forked child, PyTorch's destructor would wait for threads that are not
  // there, and stop the parent from reading its sockets.
  ~TorchGroup() override {
    if (getpid() == process_) delete objects_;
  }

  absl::StatusOr<std::unique_ptr<Request>> Send(int peer, int tag,
                                                const std::byte* src,
                                                int bytes) override {
    return Start(objects_->send, peer, tag, src, bytes, nullptr);
  }

  absl::StatusOr<std::unique_ptr<Request>> Receive(
      int peer, int tag, std::byte* dst, int bytes,
      std::shared_ptr<const void> owner) override {
    return Start(objects_->recv, peer, tag, dst, bytes, std::move(owner));
  }

 private:
  struct Objects {
    SharedObject connected;
    SharedObject send;
    SharedObject recv;
    SharedObject timedelta;
  };

  template <typename Byte>
  absl::StatusOr<std::unique_ptr<Request>> Start(
      const SharedObject& method, int peer, int tag, Byte* data, int bytes,
      std::shared_ptr<const void> owner) const {
    try {
      Tensor tensor = Check(
          Tensor::Wrap(data, DType::kU8, {bytes}, {.owner = std::move(owner)}));
      if (tensor.is_read_only()) tensor = WithoutReadOnlyFlag(tensor);
      nb::list tensors;
      tensors.append(MakeArray(Library::kTorch, tensor));
      return std::make_unique<TorchRequest>(
          nb::handle(method.get())(tensors, peer, tag),
          objects_->timedelta.get());
    } catch (const nb::python_error& error) {
      return ToStatus(error);
    }
  }

  const Objects* const objects_;
  const pid_t process_ = getpid();
};

class TorchGloo final : public GlooLibrary {
 public:
  explicit TorchGloo(nb::object connect)
      : connect_(Share(std::move(connect))),
        timedelta_(Share(nb::module_::import_("datetime").attr("timedelta"))) {}

  void WithLock(absl::FunctionRef<void()> body) override {
    const nb::gil_scoped_acquire gil;
    body();
  }

  absl::StatusOr<std::unique_ptr<Group>> Connect(
      std::string_view name, int rank, int size,
      std::chrono::milliseconds timeout,
      std::function<bool()> cancelled) override {
    try {
      const nb::object connected = nb::handle(connect_.get())(
          MakeText(name), rank, size, ToTimedelta(timedelta_.get(), timeout),
          nb::cpp_function(std::move(cancelled)));
      return std::make_unique<TorchGroup>(connected, timedelta_);
    } catch (const nb::python_error& error) {
      return ToStatus(error);
    }
  }

 private:
  const SharedObject connect_;
  const SharedObject timedelta_;
};

}  // namespace

std::shared_ptr<GlooLibrary> CreateTorchGloo(nb::object connect) {
  return std::make_shared<TorchGloo>(std::move(connect));
}

}  // namespace treecomm::python
