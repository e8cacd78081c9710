#include "treecomm/core/tensor/tensor.h"

#include <limits>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "treecomm/core/tensor/dlpack.h"
#include "treecomm/core/tensor/overlap.h"
#include "treecomm/core/tensor/reduce_op.h"

namespace treecomm {
namespace {

using Ints = std::vector<int32_t>;

constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

// 0 1 2
// 3 4 5
Tensor Matrix() { return Tensor::Of(Ints{0, 1, 2, 3, 4, 5}, {2, 3}).value(); }

Ints Read(const absl::StatusOr<Tensor>& tensor) {
  return tensor.value().ToVector<int32_t>().value();
}

template <typename T>
testing::AssertionResult Says(const absl::StatusOr<T>& result,
                              std::string_view text) {
  const bool found = result.status().message().find(text) != std::string::npos;
  return testing::AssertionResult(found) << result.status();
}

TEST(DType, FollowsCppTypes) {
  EXPECT_EQ(DTypeName(DTypeOf<bool>()), "bool");
  EXPECT_EQ(DTypeName(DTypeOf<int8_t>()), "i8");
  EXPECT_EQ(DTypeName(DTypeOf<uint16_t>()), "u16");
  EXPECT_EQ(DTypeName(DTypeOf<int32_t>()), "i32");
  EXPECT_EQ(DTypeName(DTypeOf<uint64_t>()), "u64");
  EXPECT_EQ(DTypeName(DTypeOf<std::complex<double>>()), "complex128");
  EXPECT_EQ(DTypeName(static_cast<DType>(kNumDTypes)), "unknown");
}

// The sizes of the groups in which these may overlap.
std::vector<size_t> GroupSizes(const std::vector<Tensor>& tensors) {
  std::vector<const Tensor*> table;
  for (const Tensor& tensor : tensors) table.push_back(&tensor);
  std::vector<size_t> sizes;
  internal::ForEachGroupThatMayOverlap(table,
                                       [&](absl::Span<const uint32_t> group) {
                                         sizes.push_back(group.size());
                                         return true;
                                       });
  return sizes;
}

TEST(Overlap, SlicesOfOneArrayAreNotComparedInPairs) {
  const Tensor cube = *Tensor::Zeros(DType::kF32, {3, 1'000, 1'000});
  for (const int dim : {1, 2}) {
    std::vector<Tensor> slices;
    for (int i = 1'000; i-- > 0;) slices.push_back(*cube.Slice(dim, i, 1));
    EXPECT_EQ(GroupSizes(slices), std::vector<size_t>{});
    slices.push_back(*cube.Slice(dim, 500, 2)->Slice(0, 1, 2));
    EXPECT_EQ(GroupSizes(slices), std::vector<size_t>{3});
  }
}

TEST(Overlap, TensorsThatOverlapAreInOneGroup) {
  std::mt19937 random(0);
  const auto below = [&](int64_t end) {
    return static_cast<int64_t>(random() % end);
  };
  const Tensor cube = *Tensor::Zeros(DType::kI16, {5, 6, 7});
  int overlaps = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<Tensor> views(6, cube);
    std::vector<const Tensor*> table;
    for (Tensor& view : views) {
      if (below(4) == 0) view = *view.Reshape({7, 5, 6});
      for (int dim = 0; dim < 3; ++dim) {
        const int64_t start = below(view.shape()[dim]);
        const int64_t step = 1 + below(2);
        view = *view.Slice(
            dim, start,
            1 + below((view.shape()[dim] - start + step - 1) / step), step);
      }
      table.push_back(&view);
    }
    std::vector<uint32_t> group_of = {0, 1, 2, 3, 4, 5};
    internal::ForEachGroupThatMayOverlap(table,
                                         [&](absl::Span<const uint32_t> group) {
                                           for (const uint32_t index : group)
                                             group_of[index] = group[0];
                                           return true;
                                         });
    for (size_t a = 0; a < views.size(); ++a) {
      for (size_t b = 0; b < a; ++b) {
        if (!internal::Overlap(views[a], views[b])) continue;
        ++overlaps;
        EXPECT_EQ(group_of[a], group_of[b]) << trial;
      }
    }
  }
  EXPECT_GT(overlaps, 100);
}

TEST(DType, WidensInSomeReductions) {
  EXPECT_EQ(ReducedDType(DType::kBool, ReduceOp::kSum), DType::kI64);
  EXPECT_EQ(ReducedDType(DType::kBool, ReduceOp::kMax), DType::kBool);
  EXPECT_EQ(ReducedDType(DType::kU8, ReduceOp::kMean), DType::kF64);
  EXPECT_EQ(ReducedDType(DType::kBF16, ReduceOp::kMean), DType::kBF16);
  EXPECT_FALSE(CanReduce(DType::kC64, ReduceOp::kMin));
}

TEST(Shape, CountsElementsWithinTheLimits) {
  const auto count = [](Shape shape) {
    return internal::CountElements(DType::kF32, shape);
  };
  EXPECT_EQ(count({}).value(), 1);
  EXPECT_EQ(count({3, 0, 5}).value(), 0);
  EXPECT_EQ(count({1 << 22, 1 << 22}).value(), int64_t{1} << 44);
  EXPECT_EQ(count(Dims(64, 1)).value(), 1);
  EXPECT_TRUE(Says(count(Dims(65, 1)), "at most 64 dims, not 65"));
  EXPECT_TRUE(Says(count({2, -1}), "[2,-1] has a negative size"));
  EXPECT_TRUE(Says(count({1 << 22, 1 << 22, 2}), "past the limit"));
  EXPECT_TRUE(Says(count({0, kHuge, kHuge}), "past the limit"));
  EXPECT_TRUE(Says(internal::CountElements(DType{99}, {}), "number 99"));
}

TEST(Shape, ResolvesDimsAndStrides) {
  EXPECT_EQ(internal::RowMajorStrides({2, 0, 4}), Dims({4, 4, 1}));
  EXPECT_EQ(internal::ResolveDim(-1, 3).value(), 2);
  EXPECT_TRUE(Says(internal::ResolveDim(3, 3), "dim 3 is out of range"));
  EXPECT_TRUE(Says(internal::ResolveDim(0, 0), "a 0-d tensor"));
}

TEST(Tensor, IsMadeFromValues) {
  EXPECT_EQ(Tensor().ToString(), "f32[0]");
  EXPECT_EQ(Tensor::Scalar(2.5).ToString(), "f64[]");
  EXPECT_EQ(Matrix().num_bytes(), 24);
  EXPECT_EQ(Matrix().strides(), Dims({3, 1}));
  EXPECT_EQ(Read(Tensor::Zeros(DType::kI32, {2})), Ints({0, 0}));
  EXPECT_EQ(Read(Tensor::Of(Ints{})), Ints{});
  EXPECT_EQ(Tensor::Of<bool>({true, false}).ToBytes().value(),
            std::string("\1\0", 2));
  EXPECT_TRUE(Says(Tensor::Of(Ints{1, 2, 3}, {2, 2}), "i32[3] as [2,2]"));
}

TEST(Tensor, WrapsAnyStridesAndAlignment) {
  const int32_t values[] = {0, 1, 2, 3};
  const auto wrap = [&](int first, Shape shape, Shape strides) {
    return Tensor::Wrap(values + first, DType::kI32, shape,
                        {.strides = strides});
  };
  EXPECT_EQ(Read(wrap(3, {2, 2}, {-2, 0})), Ints({3, 3, 1, 1}));
  EXPECT_TRUE(wrap(0, {1, 4}, {kHuge, 1})->is_contiguous());
  EXPECT_TRUE(wrap(0, {0, 4}, {7, 7})->is_contiguous());
  EXPECT_EQ(wrap(0, {4}, {})->mutable_data(), nullptr);
  EXPECT_TRUE(Says(wrap(0, {4}, {1, 1}), "cannot have 2 strides"));
  EXPECT_TRUE(Says(wrap(0, {4}, {kHuge}), "past any address space"));
  EXPECT_TRUE(Says(wrap(0, {2}, {-kHuge - 1}), "past any address space"));

  alignas(4) char bytes[] = {9, 1, 1, 1, 1};
  EXPECT_EQ(Read(Tensor::Wrap(bytes + 1, DType::kI32, {})), Ints{0x01010101});
  void* null = nullptr;
  EXPECT_TRUE(Tensor::Wrap(null, DType::kI32, {0}).ok());
  EXPECT_TRUE(Says(Tensor::Wrap(null, DType::kI32, {1}), "null pointer"));
}

TEST(Tensor, ViewsShareMemoryAndItsOwner) {
  const Tensor transposed = Matrix().Transpose(0, -1).value();
  EXPECT_FALSE(transposed.is_contiguous());
  EXPECT_EQ(Read(transposed), Ints({0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(transposed.Transpose(0, 1)->is_contiguous());
  EXPECT_EQ(transposed.Transpose(0, 1)->data(), transposed.data());
  EXPECT_TRUE(Says(transposed.Reshape({6}), "a strided i32[3,2]"));

  EXPECT_EQ(Read(Matrix().Slice(1, 2, 2, -2)), Ints({2, 0, 5, 3}));
  EXPECT_EQ(Read(Matrix().Slice(0, 1, 1, kHuge)), Ints({3, 4, 5}));
  EXPECT_EQ(Matrix().Slice(1, 3, 0)->ToString(), "i32[2,0]");
  EXPECT_EQ(Matrix().Slice(0, 0, 0)->Slice(1, 2, 2, -2)->ToString(),
            "i32[0,2]");
  EXPECT_TRUE(Says(Matrix().Slice(1, 1, 3), "not a slice of dim 1"));
  EXPECT_TRUE(Says(Matrix().Slice(1, 0, 2, -1), "not a slice"));
  EXPECT_TRUE(Says(Matrix().Slice(1, 0, 2, 0), "not a slice"));
  EXPECT_TRUE(Says(Matrix().Slice(1, 0, 3, kHuge), "not a slice"));
}

TEST(Tensor, SaysWhyItCannotBeRead) {
  float value = 0;
  const Tensor on_gpu =
      Tensor::Wrap(&value, DType::kF32, {}, {.location = Location::Cuda(1)})
          .value();
  EXPECT_TRUE(Says(on_gpu.ToBytes(), "on cuda:1; call ToHost"));
  EXPECT_TRUE(Says(Tensor::Spec(DType::kF32, {2})->ToBytes(), "no elements"));
  EXPECT_TRUE(Says(Matrix().ToVector<float>(), "i32[2,3] as f32"));
}

// A producer's tensor, 1 2 3 4 after an offset, that counts its deletions.
class DLPack : public testing::Test {
 protected:
  DLManagedTensorVersioned Produce() {
    return {.version = {1, 0},
            .manager_ctx = &deletions_,
            .deleter =
                [](DLManagedTensorVersioned* self) {
                  ++*static_cast<int*>(self->manager_ctx);
                },
            .dl_tensor = {.data = values_,
                          .device = {kDLCPU, 0},
                          .ndim = 2,
                          .dtype = {kDLInt, 32, 1},
                          .shape = shape_,
                          .byte_offset = 4}};
  }

  int deletions_ = 0;
  int32_t values_[5] = {0, 1, 2, 3, 4};
  int64_t shape_[2] = {2, 2};
};

TEST_F(DLPack, ImportsWithoutACopyAndDeletesOnce) {
  DLManagedTensorVersioned managed = Produce();
  Tensor view = FromDLPack(&managed)->Transpose(0, 1).value();
  EXPECT_EQ(view.mutable_data(), values_ + 1);
  EXPECT_EQ(Read(view), Ints({1, 3, 2, 4}));
  EXPECT_EQ(deletions_, 0);
  view = Tensor();
  EXPECT_EQ(deletions_, 1);
}

TEST_F(DLPack, ReadsFlagsAndDevices) {
  DLManagedTensorVersioned managed = Produce();
  managed.deleter = nullptr;
  for (uint64_t flag :
       {DLPACK_FLAG_BITMASK_READ_ONLY, DLPACK_FLAG_BITMASK_IS_COPIED}) {
    managed.flags = flag;
    EXPECT_TRUE(FromDLPack(&managed)->is_read_only());
  }
  managed.dl_tensor.device = {kDLCUDAHost, 0};
  EXPECT_EQ(FromDLPack(&managed)->location(), Location::Host());
  managed.dl_tensor.device = {kDLCUDA, 3};
  DLManagedTensorVersioned* again = ToDLPack(*FromDLPack(&managed)).value();
  EXPECT_EQ(again->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  EXPECT_EQ(FromDLPack(again)->location(), Location::Cuda(3));
}

TEST_F(DLPack, RefusesWhatItCannotViewAndStillDeletes) {
  using Managed = DLManagedTensorVersioned;
  const std::pair<void (*)(Managed&), const char*> faults[] = {
      {[](Managed& m) { m.version = {2, 1}; }, "version 2.1"},
      {[](Managed& m) { m.dl_tensor.dtype.lanes = 4; }, "4 lane"},
      {[](Managed& m) { m.dl_tensor.dtype.bits = 4; }, "4 bits"},
      {[](Managed& m) { m.dl_tensor.dtype = {kDLFloat8_e4m3b11fnuz, 8, 1}; },
       "code 9"},
      {[](Managed& m) { m.dl_tensor.device = {kDLMetal, 0}; }, "type 8"},
      {[](Managed& m) { m.dl_tensor.device = {kDLCUDA, 65536}; }, "65536"},
      {[](Managed& m) { m.dl_tensor.ndim = -1; }, "not -1"},
      {[](Managed& m) { m.dl_tensor.ndim = 65; }, "not 65"},
      {[](Managed& m) { m.dl_tensor.shape = nullptr; }, "null shape"},
      {[](Managed& m) { m.dl_tensor.data = nullptr; }, "null pointer"},
  };
  for (const auto& [spoil, message] : faults) {
    Managed managed = Produce();
    spoil(managed);
    deletions_ = 0;
    EXPECT_TRUE(Says(FromDLPack(&managed), message));
    EXPECT_EQ(deletions_, 1) << message;
  }
  EXPECT_TRUE(Says(FromDLPack(static_cast<Managed*>(nullptr)), "null"));
}

TEST_F(DLPack, ExportsEveryDTypeWithItsCode) {
  const int codes[] = {6, 0, 0, 0, 0, 1, 1,  1,  1,  10, 12,
                       2, 4, 2, 2, 5, 5, 11, 13, 14, 17};
  for (int i = 0; i < kNumDTypes; ++i) {
    const auto dtype = static_cast<DType>(i);
    auto* managed = ToDLPack(Tensor::Zeros(dtype, {i % 2}).value()).value();
    EXPECT_EQ(managed->dl_tensor.dtype.code, codes[i]);
    EXPECT_NE(managed->dl_tensor.strides, nullptr);
    EXPECT_EQ(managed->dl_tensor.data == nullptr, i % 2 == 0);
    EXPECT_EQ(FromDLPack(managed).value().dtype(), dtype);
  }
}

TEST_F(DLPack, AnExportKeepsItsMemoryAlive) {
  std::weak_ptr<const void> owner;
  const auto view = [&] {
    const Tensor tensor = Matrix().Slice(1, 2, 2, -1).value();
    owner = tensor.owner();
    return tensor;
  };
  DLManagedTensor* legacy = ToLegacyDLPack(view()).value();
  EXPECT_FALSE(owner.expired());
  EXPECT_EQ(Read(FromDLPack(legacy)), Ints({2, 1, 5, 4}));
  EXPECT_TRUE(owner.expired());
}

TEST_F(DLPack, RefusesExportsThatItCannotDescribe) {
  const int32_t* constant = values_;
  EXPECT_TRUE(Says(ToLegacyDLPack(*Tensor::Wrap(constant, DType::kI32, {})),
                   "read-only"));
  EXPECT_TRUE(Says(ToDLPack(*Tensor::Spec(DType::kI32, {})), "no elements"));
}

TEST(TensorTest, StaysReadableAfterAMove) {
  Tensor many = *Tensor::Zeros(DType::kU8, Dims(20, 1));
  const Tensor taken = std::move(many);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_EQ(many.ToString(), taken.ToString());
}

}  // namespace
}  // namespace treecomm
