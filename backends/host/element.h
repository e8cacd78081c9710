// The arithmetic of core/backend/reduce_batch.h, one element at a time.
//
//   VisitReducer(reduction, [&](auto reducer) {
//     ReduceElement<decltype(reducer)>(reduction, sources, index);
//   });
//
// It compiles for the host and for CUDA devices, so both give the same bits.
// Host code needs -ffp-contract=off, and device code must not use -ftz=true.

#ifndef TREECOMM_BACKENDS_HOST_ELEMENT_H_
#define TREECOMM_BACKENDS_HOST_ELEMENT_H_

#include <cstdint>

#include "treecomm/core/backend/reduce_batch.h"
#include "treecomm/core/tensor/dtype.h"
#include "treecomm/core/tensor/formats.h"
#include "treecomm/core/tensor/reduce_op.h"

namespace treecomm::internal {

// The steps of one op on one dtype. Weights and divisors are for a mean alone.
template <DType D, ReduceOp Op, DType ResultDType = ReducedDType(D, Op)>
struct Reducer {
  static constexpr bool kValid = CanReduce(D, Op);

  using Source = Element<D>;
  using Result = Element<ResultDType>;
  using In = typename Source::Stored;
  using Out = typename Result::Stored;
  using Accumulator = typename Result::Value;
  using Real = typename Result::Real;

  // The accumulator when there are no sources.
  TC_HOST_DEVICE static Accumulator Identity() {
    if constexpr (Op == ReduceOp::kMin) {
      return Result::kHighest;
    } else if constexpr (Op == ReduceOp::kMax) {
      return Result::kLowest;
    } else {
      return Accumulator{Op == ReduceOp::kProd ? 1 : 0};
    }
  }

  // What one source brings.
  TC_HOST_DEVICE static Accumulator Term(In stored, double weight) {
    const auto value = static_cast<Accumulator>(Source::Load(stored));
    if constexpr (Op == ReduceOp::kMean) {
      return step::Multiply(value, static_cast<Real>(weight));
    } else {
      return value;
    }
  }

  TC_HOST_DEVICE static Accumulator Combine(Accumulator so_far,
                                            Accumulator term) {
    if constexpr (Op == ReduceOp::kMin) {
      return term < so_far || step::IsNan(term) ? term : so_far;
    } else if constexpr (Op == ReduceOp::kMax) {
      return term > so_far || step::IsNan(term) ? term : so_far;
    } else if constexpr (Op == ReduceOp::kProd) {
      return step::Multiply(so_far, term);
    } else {
      return step::Add(so_far, term);
    }
  }

  TC_HOST_DEVICE static Out Finish(Accumulator total, double divisor) {
    if constexpr (Op == ReduceOp::kMean) {
      return Result::Store(step::Divide(total, static_cast<Real>(divisor)));
    } else {
      return Result::Store(total);
    }
  }
};

// Writes element `index` of a reduction whose Reducer is R. `sources` points to
// the reduction's own first source.
template <typename R>
TC_HOST_DEVICE inline void ReduceElement(const Reduction& reduction,
                                         const ReduceSource* sources,
                                         int64_t index) {
  typename R::Accumulator total = R::Identity();
  for (uint32_t s = 0; s < reduction.num_sources; ++s) {
    const auto* data = reinterpret_cast<const typename R::In*>(sources[s].data);
    const auto term = R::Term(data[index], sources[s].weight);
    total = s == 0 ? term : R::Combine(total, term);
  }
  reinterpret_cast<typename R::Out*>(reduction.dst)[index] =
      R::Finish(total, reduction.divisor);
}

// Calls `visit(Reducer<dtype, op>())`, unless there is no such reduction.
TC_EITHER_SIDE
template <DType D, typename Visit>
TC_HOST_DEVICE inline void VisitReducer(ReduceOp op, Visit& visit) {
  if (op == ReduceOp::kSum) visit(Reducer<D, ReduceOp::kSum>());
  if (op == ReduceOp::kMean) visit(Reducer<D, ReduceOp::kMean>());
  if (op == ReduceOp::kProd) visit(Reducer<D, ReduceOp::kProd>());
  if constexpr (Reducer<D, ReduceOp::kMin>::kValid) {
    if (op == ReduceOp::kMin) visit(Reducer<D, ReduceOp::kMin>());
    if (op == ReduceOp::kMax) visit(Reducer<D, ReduceOp::kMax>());
  }
}

TC_EITHER_SIDE
template <typename Visit>
TC_HOST_DEVICE inline void VisitReducer(const Reduction& reduction,
                                        Visit visit) {
  const DType dtype = reduction.dtype;
  const DType result = reduction.result;
  const ReduceOp op = reduction.op;
  constexpr DType kF32 = DType::kF32;
  if (dtype == DType::kF16 && result == kF32) {
    return visit(Reducer<DType::kF16, ReduceOp::kSum, kF32>());
  }
  if (dtype == DType::kBF16 && result == kF32) {
    return visit(Reducer<DType::kBF16, ReduceOp::kSum, kF32>());
  }
  if (dtype == kF32 && result == DType::kF16) {
    return visit(Reducer<kF32, ReduceOp::kMean, DType::kF16>());
  }
  if (dtype == kF32 && result == DType::kBF16) {
    return visit(Reducer<kF32, ReduceOp::kMean, DType::kBF16>());
  }
  switch (dtype) {
#define TC_VISIT_DTYPE(name, ...) \
  case DType::name:               \
    return VisitReducer<DType::name>(op, visit);
    TC_FOR_EACH_FORMAT(TC_VISIT_DTYPE)
#undef TC_VISIT_DTYPE
    default:
      return;
  }
}

}  // namespace treecomm::internal

#endif  // TREECOMM_BACKENDS_HOST_ELEMENT_H_
