// The methods `transfer` and `prepare_transfer`.

#include "treecomm/core/ops/transfer.h"

#include <string_view>
#include <utility>

#include "absl/strings/strip.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/invocation.h"
#include "treecomm/python/native/keys.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;
using Object = nb::handle;

Parts ToParts(Invocation& call, const char* option, Object tree, Use use) {
  Parts parts;
  if (tree.is_none()) return parts;
  call.Parse(option, [&] {
    for (Object entry : FromPackage("_transfer", "read_parts")(tree)) {
      Path name = ToPath(nb::object(entry[0]));
      absl::StatusOr<Tensor> tensor =
          call.converter().Flatten(nb::object(entry[1]), use).as<Tensor>();
      if (!tensor.ok()) {
        // The leaf was read as a tree of its own, whose root it is.
        const std::string_view why =
            absl::StripPrefix(tensor.status().message(), "at the root: ");
        Raise(internal::Annotate("at " + PathToString(name),
                                 absl::Status(tensor.status().code(), why)));
      }
      const nb::object offset = entry[2];
      if (offset.is_none()) {
        parts.Add(std::move(name), *std::move(tensor));
      } else {
        parts.Add(std::move(name), *std::move(tensor), ToIntegers(offset),
                  ToIntegers(nb::object(entry[3])));
      }
    }
  });
  return parts;
}

auto ToProgress(Object function) {
  if (PyCallable_Check(function.ptr()) == 0) {
    RaiseExpected("a function of the bytes done and their total", function);
  }
  return [shared = Share(nb::borrow(function))](int64_t done, int64_t total) {
    const nb::gil_scoped_acquire gil;
    try {
      Object(shared.get())(done, total);
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      return absl::AbortedError("progress raised " + Capture(error));
    }
  };
}

nb::object CallTransfer(Invocation& call, Object have, Object want, bool cast,
                        Object unused, Object fills, Object progress) {
  TransferOptions options = {.cast = cast, .timeout = call.timeout()};
  call.Parse("unused", [&] {
    options.unused = ToEnum<Unused>(unused, {"error", "ignore"});
  });
  if (!progress.is_none()) {
    call.Parse("progress", [&] { options.progress = ToProgress(progress); });
  }
  Parts had = ToParts(call, "have", have,
                      call.prepares() ? Use::kInPlace : Use::kInput);
  const Parts wanted = ToParts(call, "want", want, Use::kInPlace);
  options.fills = ToParts(call, "fills", fills, Use::kInPlace);
  if (const Tree refusal = call.UnlessRefused({}); !refusal.status().ok()) {
    had = refusal;
  }
  if (!call.prepares()) {
    return call.Call(TransferParts, Unflatten(), had, wanted, options);
  }
  nb::object prepared =
      call.Bind(call.Wait(PrepareTransfer, had, wanted, options),
                /*tree_per_rank=*/false);
  nb::cast<PythonPrepared&>(prepared).owners_moved =
      FromPackage("_transfer", "watch_owners")(nb::make_tuple(have, want));
  return prepared;
}

}  // namespace

void DefineTransfer(CommunicatorType& type) {
  DefineOperation(
      type, "transfer", Forms::kAlsoPrepared, CallTransfer,
      "Fills the tensors that ranks want, in place, from those that ranks "
      "have.\n\n"
      "`have` and `want` are trees that match by key. A leaf is a whole "
      "tensor, "
      "a Part, a DTensor, or Parts. `cast` converts between floating dtypes. "
      "Before anything is written, every rank gets an error if a wanted "
      "element has no source, if one that a rank has is wanted by none (unless "
      "unused=\"ignore\"), or if an element of `fills` is in no wanted part. "
      "`progress(done, total)` is told this rank's bytes after each round.",
      "have"_a = nb::none(), "want"_a = nb::none(), nb::kw_only(),
      "cast"_a = false, "unused"_a.none() = "error", "fills"_a = nb::none(),
      "progress"_a = nb::none());
}

}  // namespace treecomm::python
