#include "treecomm/tests/model/transfer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/tests/model/arithmetic.h"

namespace treecomm::model {
namespace {

using Part = Shipment::Part;

// Where a part's elements are in the whole, in row-major order.
std::vector<int64_t> PositionsOf(const Part& part, const Sizes& whole) {
  std::vector<int64_t> positions = {0};
  for (size_t d = 0; d < whole.size(); ++d) {
    std::vector<int64_t> longer;
    for (const int64_t position : positions) {
      for (int64_t i = 0; i < part.shape[d]; ++i) {
        longer.push_back(position * whole[d] + part.offset[d] + i);
      }
    }
    positions = std::move(longer);
  }
  return positions;
}

Array ElementsOf(const Part& part, const Array& whole) {
  const int64_t size = DTypeSize(whole.dtype);
  Array array = {whole.dtype, part.shape};
  for (const int64_t position : PositionsOf(part, whole.shape)) {
    array.bytes.append(whole.bytes, position * size, size);
  }
  return Converted(array, part.dtype);
}

Array SmallIntegers(DType dtype, const Sizes& shape, Random& random) {
  Array array = Zeros(dtype, shape);
  for (int64_t i = 0; i < array.count(); ++i) {
    Store(array, i, static_cast<double>(random.Between(-8, 8)));
  }
  return array;
}

void FillWholes(Shipment& shipment, Random& random) {
  for (int i = 0; i < std::ssize(shipment.wholes); ++i) {
    Array& whole = shipment.wholes[i];
    const bool is_mixed = std::ranges::any_of(shipment.had, [&](const Part& p) {
      return p.whole == i && p.dtype != whole.dtype;
    });
    whole = is_mixed ? SmallIntegers(whole.dtype, whole.shape, random)
                     : RandomArray(whole.dtype, whole.shape, random);
  }
}

class TransferScript final : public Script {
 public:
  explicit TransferScript(Shipment shipment)
      : Script(TraitsOfTransfer()), s_(std::move(shipment)) {}

  Role RoleOf(int rank) const override {
    const auto list_of = [&](const std::vector<Part>& parts) {
      std::vector<Value> own;
      for (const Part& part : parts) {
        if (part.rank == rank)
          own.emplace_back(ElementsOf(part, s_.wholes[part.whole]));
      }
      return List(std::move(own));
    };
    const int64_t bytes = LackedBytes(rank);
    return {.inputs = {list_of(s_.had)},
            .results = {list_of(s_.wanted)},
            .only_writes_out = true,
            .least_bytes = bytes,
            .most_bytes = bytes};
  }

  absl::StatusOr<std::vector<Tree>> Invoke(
      Communicator& comm, const std::vector<Tree>& trees, Random&,
      const InvokeOptions& options) const override {
    TC_RETURN_IF_ERROR(
        TransferParts(comm, PartsOf(s_.had, comm.rank(), trees[0]),
                      PartsOf(s_.wanted, comm.rank(), options.out->front()),
                      {.cast = s_.cast, .unused = s_.unused}));
    return *options.out;
  }

  absl::StatusOr<Prepared> Prepare(
      Communicator& comm, const std::vector<Tree>& trees, Random&,
      const InvokeOptions& options) const override {
    return PrepareTransfer(
        comm, PartsOf(s_.had, comm.rank(), trees[0]),
        PartsOf(s_.wanted, comm.rank(), options.out->front()),
        {.cast = s_.cast, .unused = s_.unused});
  }

  std::shared_ptr<const Script> Refilled(Random& random) const override {
    Shipment shipment = s_;
    FillWholes(shipment, random);
    return ScriptOf(std::move(shipment));
  }

 private:
  Parts PartsOf(const std::vector<Part>& all, int rank,
                const Tree& list) const {
    Parts parts;
    for (const Part& part : all) {
      if (part.rank != rank) continue;
      const Sizes& whole = s_.wholes[part.whole].shape;
      parts.Add(part.whole % 2 == 0 ? Path{"layers", part.whole}
                                    : Path{absl::StrCat("w", part.whole)},
                *list.leaves()[parts.entries().size()].get_if<Tensor>(),
                {part.offset.begin(), part.offset.end()},
                {whole.begin(), whole.end()});
    }
    return parts;
  }

  // Each element once for each wanted dtype, in the narrower of that and the
  // widest that any rank has.
  int64_t LackedBytes(int rank) const {
    int64_t bytes = 0;
    for (int i = 0; i < std::ssize(s_.wholes); ++i) {
      const Array& whole = s_.wholes[i];
      std::vector<int64_t> widest(whole.count());
      std::vector<bool> is_own(whole.count());
      for (const Part& part : s_.had) {
        if (part.whole != i) continue;
        for (const int64_t at : PositionsOf(part, whole.shape)) {
          widest[at] = std::max(widest[at], DTypeSize(part.dtype));
          if (part.rank == rank) is_own[at] = true;
        }
      }
      std::map<DType, std::vector<bool>> arrived;
      for (const Part& part : s_.wanted) {
        if (part.whole != i || part.rank != rank) continue;
        std::vector<bool>& has =
            arrived.try_emplace(part.dtype, is_own).first->second;
        for (const int64_t at : PositionsOf(part, whole.shape)) {
          if (!has[at]) bytes += std::min(widest[at], DTypeSize(part.dtype));
          has[at] = true;
        }
      }
    }
    return bytes;
  }

  Shipment s_;
};

DType RandomFloat(Random& random) {
  return random.Pick({DType::kF8E4M3FN, DType::kF8E5M2, DType::kF16,
                      DType::kBF16, DType::kF32, DType::kF64});
}

// Cuts a part in two, and so on. Some of the pieces may have no elements.
void AddTiles(Part part, int depth, int ranks, Random& random,
              std::vector<Part>& parts) {
  if (depth == 0 || part.shape.empty() || random.OneIn(4)) {
    for (int copies = random.Pick({1, 1, 2, ranks}); copies > 0; --copies) {
      part.rank = random.Below(ranks);
      parts.push_back(part);
    }
    return;
  }
  const int d = random.Below(part.shape.size());
  Part rest = part;
  part.shape[d] = random.Between(0, part.shape[d]);
  rest.offset[d] += part.shape[d];
  rest.shape[d] -= part.shape[d];
  AddTiles(part, depth - 1, ranks, random, parts);
  AddTiles(rest, depth - 1, ranks, random, parts);
}

void AddWholes(Shipment& shipment, int ranks, int64_t bytes, Random& random) {
  const DType dtype = shipment.cast && !random.OneIn(6)
                          ? RandomFloat(random)
                          : static_cast<DType>(random.Below(kNumDTypes));
  Sizes shape(random.Below(4));
  for (int64_t& size : shape) size = random.Between(random.OneIn(8) ? 0 : 1, 6);
  if (bytes > 0) {
    const int64_t rest = std::max<int64_t>(Array{dtype, shape}.count(), 1);
    shape.insert(shape.begin() + random.Below(shape.size() + 1),
                 bytes / DTypeSize(dtype) / rest + 1);
  }
  const bool casts = shipment.cast && IsFloat(dtype);
  Part all = {0, 0, dtype, Sizes(shape.size()), shape};
  std::vector<Part> had;
  std::vector<Part> wanted;
  AddTiles(all, 2, ranks, random, had);
  if (random.OneIn(4)) AddTiles(all, 1, ranks, random, had);
  if (casts) all.dtype = RandomFloat(random);
  AddTiles(all, 2, ranks, random, wanted);
  if (random.OneIn(4)) AddTiles(all, 1, ranks, random, wanted);
  if (shipment.unused == Unused::kIgnore && random.OneIn(2)) wanted.pop_back();
  for (std::vector<Part>* side : {&had, &wanted}) {
    if (!casts || !random.OneIn(4)) continue;
    for (Part& part : *side) part.dtype = RandomFloat(random);
  }
  // Tensors that are claimed alike are planned together.
  for (int count = bytes > 0 ? 1 : random.Pick({1, 1, 2, 3}); count > 0;
       --count) {
    const int whole = static_cast<int>(shipment.wholes.size());
    shipment.wholes.push_back({dtype, shape});
    for (const Part& part : had) shipment.had.emplace_back(part).whole = whole;
    for (const Part& part : wanted) {
      shipment.wanted.emplace_back(part).whole = whole;
    }
  }
}

}  // namespace

Script::Traits TraitsOfTransfer() {
  return {.name = "Transfer", .can_prepare = true};
}

std::shared_ptr<const Script> ScriptOf(Shipment shipment) {
  return std::make_shared<TransferScript>(std::move(shipment));
}

Shipment RandomShipment(int ranks, Random& random, const TreeOptions& options) {
  Shipment shipment;
  shipment.cast = !random.OneIn(3) && options.casts;
  if (random.OneIn(3)) shipment.unused = Unused::kIgnore;
  for (int count = random.Below(4); count > 0; --count) {
    AddWholes(shipment, ranks, 0, random);
  }
  if (options.large_bytes > 0) {
    AddWholes(shipment, ranks, options.large_bytes, random);
  }
  FillWholes(shipment, random);
  return shipment;
}

}  // namespace treecomm::model
