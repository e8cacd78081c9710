// Turns the model's values into real trees, and back.
//
//   absl::StatusOr<Placed> input = Placed::Create(comm, values, random);
//   absl::StatusOr<Tree> result = Broadcast(comm, input->trees()[0]);
//   absl::StatusOr<Value> value = Read(comm, *result);
//   absl::Status untouched = input->CheckUnwritten(comm);
//
// Nothing here reads or writes a device's memory directly.

#ifndef TREECOMM_TESTS_MODEL_PLACED_H_
#define TREECOMM_TESTS_MODEL_PLACED_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/tests/model/random.h"
#include "treecomm/tests/model/value.h"

namespace treecomm::model {

enum class Where { kHost, kDevice, kEither };

struct PlaceOptions {
  // kEither puts the whole on one side, or chooses leaf by leaf.
  Where where = Where::kEither;
  // Lets a tensor be transposed, stepped, reversed, padded or misaligned.
  bool strided = true;
  // If false, it may also be read-only, and expanded where its elements repeat.
  bool writable = false;
};

inline constexpr PlaceOptions kWritableOnDevice = {Where::kDevice, true, true};
inline constexpr PlaceOptions kPlainOnDevice = {Where::kDevice, false, true};
inline constexpr PlaceOptions kPlainOnHost = {Where::kHost, false, true};

// Trees, and a record of every byte of the memory behind them. The trees keep
// that memory alive by themselves.
class Placed {
 public:
  static absl::StatusOr<Placed> Create(Communicator& comm,
                                       absl::Span<const Value> values,
                                       Random& random,
                                       const PlaceOptions& options = {});

  const std::vector<Tree>& trees() const { return trees_; }

  // Gives writable tensors the elements of `values`, which are otherwise like
  // the first ones.
  absl::Status Write(Communicator& comm, absl::Span<const Value> values);

  // An error if any byte has changed, also in the gaps between elements. The
  // elements of tensors that are among `outs` may have.
  absl::Status CheckUnwritten(Communicator& comm,
                              absl::Span<const Tree> outs = {}) const;

  // Whether `tensor` starts in this memory.
  bool Contains(const Tensor& tensor) const;

 private:
  // The memory behind one tensor.
  struct Block {
    int64_t offset = 0;  // Of the first element, in bytes.
    Sizes strides;
    std::string image;  // What it should hold.
    Tensor storage;
    Tensor view;
  };

  static Block Lay(const Array& array, Random& random,
                   const PlaceOptions& options);

  std::vector<Block> blocks_;  // Depth first.
  std::vector<Tree> trees_;
};

// Reads a tree that is on the host or the device.
absl::StatusOr<Value> Read(Communicator& comm, const Tree& tree);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_PLACED_H_
