#include "treecomm/bench/harness/with_mpi.h"

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/mpi/errors.h"
#include "treecomm/backends/mpi/mpi_world.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::bench {
namespace {

using internal::mpi::MpiStatus;

// Parts of a buffer as MPI takes them.
struct Parts {
  explicit Parts(Flat::Sizes sizes, int unit = 1) {
    int offset = 0;
    for (const int64_t size : sizes) {
      offsets.push_back(offset);
      counts.push_back(static_cast<int>(size / unit));
      offset += counts.back();
    }
  }

  std::vector<int> counts;
  std::vector<int> offsets;
};

class MpiFlat final : public Flat {
 public:
  explicit MpiFlat(MPI_Comm comm) : comm_(comm) {
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm_, &rank_);
  }
  ~MpiFlat() override { MPI_Comm_free(&comm_); }

  bool CanSum(DType dtype) const override { return dtype == DType::kF32; }

  Action Broadcast(std::byte* data, int64_t bytes) override {
    return [=, comm = comm_] {
      return MpiStatus(
          MPI_Bcast(data, static_cast<int>(bytes), MPI_BYTE, 0, comm),
          "MPI_Bcast");
    };
  }

  Action AllGather(std::byte* data, Sizes parts) override {
    return [=, comm = comm_, all = Parts(parts)] {
      return MpiStatus(
          MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, data, all.counts.data(),
                         all.offsets.data(), MPI_BYTE, comm),
          "MPI_Allgatherv");
    };
  }

  Action AllToAll(const std::byte* src, Sizes sent, std::byte* dst,
                  Sizes received) override {
    Parts out(sent);
    Parts in(received);
    out.counts[rank_] = in.counts[rank_] = 0;
    return [=, comm = comm_] {
      return MpiStatus(MPI_Alltoallv(src, out.counts.data(), out.offsets.data(),
                                     MPI_BYTE, dst, in.counts.data(),
                                     in.offsets.data(), MPI_BYTE, comm),
                       "MPI_Alltoallv");
    };
  }

  Action AllReduce(DType, const std::byte* src, std::byte* dst,
                   int64_t bytes) override {
    return [=, comm = comm_, count = static_cast<int>(bytes / sizeof(float))] {
      return MpiStatus(MPI_Allreduce(src, dst, count, MPI_FLOAT, MPI_SUM, comm),
                       "MPI_Allreduce");
    };
  }

  Action ReduceScatter(DType, const std::byte* src, Sizes parts,
                       std::byte* dst) override {
    return [=, comm = comm_, all = Parts(parts, sizeof(float))] {
      return MpiStatus(MPI_Reduce_scatter(src, dst, all.counts.data(),
                                          MPI_FLOAT, MPI_SUM, comm),
                       "MPI_Reduce_scatter");
    };
  }

 private:
  MPI_Comm comm_;
  int rank_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<World>> OpenMpi() {
  return internal::mpi::OpenMpiWorld();
}

absl::StatusOr<std::unique_ptr<Flat>> CreateMpiFlat(int ranks,
                                                    int64_t max_bytes) {
  if (max_bytes > std::numeric_limits<int>::max()) {
    return absl::InvalidArgumentError(
        "MPI's own collectives take less than 2 GiB, so there is no baseline");
  }
  MPI_Group all;
  MPI_Group first;
  int range[1][3] = {{0, ranks - 1, 1}};
  MPI_Comm_group(MPI_COMM_WORLD, &all);
  MPI_Group_range_incl(all, 1, range, &first);
  MPI_Comm comm = MPI_COMM_NULL;
  const int code = MPI_Comm_create_group(MPI_COMM_WORLD, first, 0, &comm);
  MPI_Group_free(&first);
  MPI_Group_free(&all);
  TC_RETURN_IF_ERROR(MpiStatus(code, "MPI_Comm_create_group"));
  return std::make_unique<MpiFlat>(comm);
}

}  // namespace treecomm::bench
