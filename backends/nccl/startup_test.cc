// Every way to start, and every reason why one cannot, on the stand-in.

#include "treecomm/backends/nccl/startup.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "treecomm/backends/launched_process.h"
#include "treecomm/backends/nccl/gpu_worlds.h"
#include "treecomm/backends/nccl/launcher.h"
#include "treecomm/backends/nccl/nccl_backend.h"
#include "treecomm/backends/nccl/stand_in/stand_in.h"
#include "treecomm/backends/nccl/test_util.h"
#include "treecomm/sim/launch.h"

namespace treecomm::internal::gpu {
namespace {

constexpr auto kUnavailable = absl::StatusCode::kUnavailable;
constexpr absl::Duration kShort = absl::Milliseconds(40);

absl::Status WhyNot(const NcclStandInOptions& options) {
  const NcclStandIn stand_in(options);
  const absl::Status status = GetNcclSystem().status();
  const auto share = [](absl::Span<std::byte>) { return absl::OkStatus(); };
  EXPECT_EQ(RunOnGpus({}, ExpectWorking), status);
  if (status.ok()) return status;
  EXPECT_EQ(CreateNcclCommunicator().status(), status);
  EXPECT_EQ(CreateNcclCommunicator(0, 1, share).status(), status);
  return status;
}

TEST(System, SaysWhatIsMissing) {
  EXPECT_ERROR(WhyNot({.driver_version = 0}), kUnavailable, "no NVIDIA driver");
  EXPECT_ERROR(WhyNot({.driver_version = 12080}), kUnavailable,
               "driver is too old", "CUDA 12.8", "CUDA 13.0");
  EXPECT_ERROR(WhyNot({.gpus = 0}), kUnavailable, "no GPU is visible");
  EXPECT_ERROR(WhyNot({.nccl_version = 0}), kUnavailable, "no NCCL was found");
  EXPECT_ERROR(WhyNot({.nccl_version = 21806}), kUnavailable,
               "NCCL 2.18.6 is too old", "2.19.1");
  EXPECT_ERROR(WhyNot({.nccl_version = 2708}), kUnavailable, "NCCL 2.7.8");
  EXPECT_OK(WhyNot({.gpus = 2, .nccl_version = 21901}));
  EXPECT_ERROR(GetNcclSystem().status(), kUnavailable, "NcclStandIn");
}

absl::Status MyStep(Communicator& comm) { return ExpectWorking(comm); }

TEST(Docs, TestingWithoutAGpu) {
  treecomm::NcclStandIn gpus({.gpus = 4, .seed = 7});
  EXPECT_TRUE(treecomm::RunOnGpus({}, MyStep).ok());
  EXPECT_TRUE(gpus.CheckNoLeaks().ok());
}

class Start : public testing::Test {
 protected:
  Start() { std::filesystem::create_directories(folder_); }
  ~Start() override {
    EXPECT_OK(stand_in_.CheckNoLeaks());
    std::filesystem::remove_all(folder_);
  }

  LaunchedRank Launched(int rank, int size) const {
    return {rank, size, rank, folder_ + "/id"};
  }

  NcclStandIn stand_in_{{.gpus = 4}};
  const std::string folder_ = testing::TempDir() + "/nccl_start";
};

absl::Status Use(absl::StatusOr<Communicator> comm, int rank, int gpu) {
  TC_RETURN_IF_ERROR(comm.status());
  EXPECT_EQ(comm->rank(), rank);
  EXPECT_EQ(comm->location(), Location::Cuda(gpu));
  EXPECT_EQ(comm->backend(), "nccl");
  return ExpectWorking(*comm);
}

TEST_F(Start, WithAThreadPerGpu) {
  EXPECT_EQ(GetNcclSystem()->ToString(),
            "4 GPUs, NCCL 2.28.9, CUDA runtime 13.0, driver for CUDA 13.0");
  EXPECT_OK(RunOnGpus({3, 1}, [](Communicator& comm) {
    const int rank = comm.rank();
    EXPECT_EQ(LinkedVendor()->cuda->CurrentGpu(), 3 - 2 * rank);
    return Use(std::move(comm), rank, 3 - 2 * rank);
  }));
  EXPECT_ERROR(RunOnGpus({1, 1}, ExpectWorking), kBadInput, "GPU 1", "twice");
  EXPECT_ERROR(RunOnGpus({0, 4}, ExpectWorking), kBadInput, "no GPU 4");
}

TEST_F(Start, FromAHostTransport) {
  for (const int ranks : {1, 3}) {
    EXPECT_OK(Launch(ranks, [](BareRank& host) {
      const int rank = host.transport->rank();
      return Use(
          CreateNcclCommunicator(std::move(host.transport), {.gpu = rank}),
          rank, rank);
    }));
  }
  EXPECT_ERROR(CreateNcclCommunicator(std::unique_ptr<Transport>()).status(),
               kBadInput, "null");
}

TEST_F(Start, FromAHostTransportTellsAllOfOneRanksFailure) {
  EXPECT_OK(Launch(3, [](BareRank& host) {
    const int rank = host.transport->rank();
    const auto comm = CreateNcclCommunicator(std::move(host.transport),
                                             {.gpu = rank == 1 ? 9 : rank});
    EXPECT_ERROR(comm.status(), rank == 1 ? kBadInput : kUnavailable,
                 "no GPU 9", rank == 1 ? "" : "rank 1 cannot start");
    return absl::OkStatus();
  }));
}

class IdBoard {
 public:
  auto For(int rank) {
    return [this, rank](absl::Span<std::byte> id) {
      if (rank == 0) posted_.set_value({id.begin(), id.end()});
      std::copy_n(std::shared_future(id_).get().begin(), id.size(), id.begin());
      return absl::OkStatus();
    };
  }

 private:
  std::promise<std::vector<std::byte>> posted_;
  std::shared_future<std::vector<std::byte>> id_ = posted_.get_future();
};

TEST_F(Start, FromACallbackOnTheCurrentGpu) {
  IdBoard board;
  OnThreads(3, [&](int rank) {
    TC_RETURN_IF_ERROR(LinkedVendor()->cuda->SetGpu(3 - rank));
    return Use(CreateNcclCommunicator(rank, 3, board.For(rank)), rank,
               3 - rank);
  });
}

TEST_F(Start, FromACallbackAndAHostTransport) {
  IdBoard board;
  EXPECT_OK(Launch(2, [&](BareRank& host) -> absl::Status {
    const int rank = host.transport->rank();
    TC_ASSIGN_OR_RETURN(
        Communicator comm,
        CreateNcclCommunicator(rank, 2, board.For(rank), {.gpu = rank},
                               std::move(host.transport)));
    TC_RETURN_IF_ERROR(Barrier(comm));
    EXPECT_FALSE(stand_in_.counters(rank).calls.contains("ncclGroupEnd"));
    return ExpectWorking(comm);
  }));
}

TEST_F(Start, FromACallbackFailsClearly) {
  const auto keep = [](absl::Span<std::byte>) { return absl::OkStatus(); };
  const auto fail = [](absl::Span<std::byte>) {
    return absl::AbortedError("store");
  };
  EXPECT_ERROR(CreateNcclCommunicator(2, 2, keep).status(), kBadInput,
               "rank 2");
  EXPECT_ERROR(CreateNcclCommunicator(0, 2, fail).status(), kAborted, "store");
  EXPECT_ERROR(CreateNcclCommunicator(1, 2, keep).status(), kAborted, "no id");
  EXPECT_ERROR(
      CreateNcclCommunicator(0, 2, keep, {.communicator = {.timeout = kShort}})
          .status(),
      kTooLate, "starting NCCL", "40ms");
  EXPECT_OK(Launch(1, [&](BareRank& host) {
    EXPECT_ERROR(
        CreateNcclCommunicator(0, 2, keep, {}, std::move(host.transport))
            .status(),
        kBadInput, "rank 0 of 1");
    return absl::OkStatus();
  }));
}

TEST_F(Start, FromAnNcclCommThatStaysTheCallers) {
  const Vendor vendor = LinkedVendor().value();
  const UniqueId id = vendor.nccl->GetUniqueId().value();
  OnThreads(2, [&](int rank) -> absl::Status {
    Comm own = nullptr;
    TC_RETURN_IF_ERROR(vendor.cuda->SetGpu(rank + 2));
    TC_RETURN_IF_ERROR(vendor.nccl->InitRank(id, rank, 2, 0, &own));
    while (!vendor.nccl->IsReady(own).value()) std::this_thread::yield();
    TC_RETURN_IF_ERROR(vendor.cuda->SetGpu(0));
    auto* foreign = reinterpret_cast<ncclComm*>(own);
    EXPECT_ERROR(CreateNcclCommunicator(foreign, {.gpu = 0}).status(),
                 kBadInput, "not on GPU 0");
    TC_RETURN_IF_ERROR(Use(CreateNcclCommunicator(foreign), rank, rank + 2));
    EXPECT_EQ(vendor.cuda->CurrentGpu(), 0);
    CreateNcclCommunicator(foreign).value().Abort();
    EXPECT_TRUE(vendor.nccl->IsReady(own).value());
    vendor.nccl->Abort(own);
    return absl::OkStatus();
  });
  EXPECT_ERROR(CreateNcclCommunicator(static_cast<ncclComm*>(nullptr)).status(),
               kBadInput, "null");
}

absl::StatusOr<std::optional<LaunchedRank>> Read(
    const std::map<std::string, const char*>& variables) {
  return ReadLauncher([&](const char* name) {
    return variables.contains(name) ? variables.at(name) : nullptr;
  });
}

std::string Summary(const std::map<std::string, const char*>& variables) {
  const LaunchedRank self = Read(variables).value().value();
  return absl::StrCat(self.rank, "/", self.size, " gpu ",
                      self.ChooseGpu(4).value(), " ", self.id_file);
}

TEST(Launcher, ReadsEachOnesVariables) {
  EXPECT_EQ(Summary({{"RANK", "5"},
                     {"WORLD_SIZE", "8"},
                     {"LOCAL_RANK", "2"},
                     {"MASTER_ADDR", "node/1"},
                     {"MASTER_PORT", "29500"},
                     {"SLURM_PROCID", "1"},
                     {"SLURM_STEP_NUM_TASKS", "2"},
                     {"SLURM_JOB_ID", "77"},
                     {"SLURM_STEP_ID", "3"}}),
            "5/8 gpu 2 .treecomm-id-node-1-29500-77");
  EXPECT_EQ(Summary({{"SLURM_PROCID", "6"},
                     {"SLURM_STEP_NUM_TASKS", "8"},
                     {"SLURM_LOCALID", "3"},
                     {"SLURM_JOB_ID", "77"},
                     {"SLURM_STEP_ID", "3"}}),
            "6/8 gpu 3 .treecomm-id-77-3");
  EXPECT_EQ(Summary({{"OMPI_COMM_WORLD_RANK", "1"},
                     {"OMPI_COMM_WORLD_SIZE", "2"},
                     {"OMPI_COMM_WORLD_LOCAL_RANK", "0"},
                     {"PMIX_NAMESPACE", "9"}}),
            "1/2 gpu 0 .treecomm-id-9");
  EXPECT_EQ(Summary({{"PMI_RANK", "1"},
                     {"PMI_SIZE", "2"},
                     {"SLURM_LOCALID", "3"},
                     {"TREECOMM_ID_FILE", "a/b"}}),
            "1/2 gpu 3 a/b");
  // srun --mpi=pmi2, and then MPICH's mpirun inside a job.
  std::map<std::string, const char*> pmi = {{"PMI_RANK", "1"},
                                            {"PMI_SIZE", "2"},
                                            {"SLURM_LOCALID", "3"},
                                            {"SLURM_JOB_ID", "77"},
                                            {"SLURM_STEP_ID", "4"}};
  EXPECT_EQ(Summary(pmi), "1/2 gpu 3 .treecomm-id-77-4");
  pmi["MPI_LOCALRANKID"] = "0";
  EXPECT_EQ(Summary(pmi), "1/2 gpu 0 .treecomm-id-77");
  EXPECT_EQ(
      Summary({{"RANK", "6"}, {"WORLD_SIZE", "8"}, {"TREECOMM_ID_FILE", "x"}}),
      "6/8 gpu 2 x");
  // A batch script, which is not one of its job's tasks.
  EXPECT_FALSE(
      Read({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}})->has_value());
  EXPECT_ERROR(Read({{"RANK", "x"}, {"WORLD_SIZE", "2"}}).status(), kBadInput,
               "RANK is \"x\"");
  EXPECT_ERROR(Read({{"RANK", "2"}, {"WORLD_SIZE", "2"}}).status(), kBadInput,
               "WORLD_SIZE is only 2");
  const LaunchedRank fifth = {.local_rank = 4};
  EXPECT_EQ(fifth.ChooseGpu(1).value(), 0);
  EXPECT_ERROR(fifth.ChooseGpu(2).status(), kUnavailable, "only 2 GPUs");
}

TEST_F(Start, FromTheEnvironment) {
  unsetenv("RANK");
  absl::StatusOr<treecomm::Communicator> comm =
      treecomm::CreateNcclCommunicator();
  EXPECT_ERROR(comm.status(), kBadInput, "no launcher");
  setenv("RANK", "0", 1);
  setenv("WORLD_SIZE", "2", 1);
  setenv("LOCAL_RANK", "3", 1);
  NcclOptions options;
  options.id_file = folder_ + "/chosen";
  OnThreads(2, [&](int rank) -> absl::Status {
    if (rank == 0) return Use(CreateNcclCommunicator(options), 0, 3);
    TC_ASSIGN_OR_RETURN(auto joined, JoinLaunched(Launched(1, 2), options));
    TC_ASSIGN_OR_RETURN(auto control,
                        OpenHostControl(joined, absl::Minutes(1)));
    return Use(MakeCommunicator(std::move(joined), {}, std::move(control)), 1,
               1);
  });
  unsetenv("RANK");
  EXPECT_TRUE(std::filesystem::is_empty(folder_));
}

TEST_F(Start, RanksThatShareNoMemoryAgreeOverMpiIfItIsLinked) {
  static thread_local std::unique_ptr<Transport> like_mpi;
  open_mpi_control =
      [](int, int,
         absl::Duration) -> absl::StatusOr<std::unique_ptr<Transport>> {
    return std::move(like_mpi);
  };
  setenv("TREECOMM_SHM", "0", 1);
  EXPECT_OK(Launch(2, [&](BareRank& host) -> absl::Status {
    const Transport* const offered = host.transport.get();
    like_mpi = std::move(host.transport);
    TC_ASSIGN_OR_RETURN(auto joined,
                        JoinLaunched(Launched(offered->rank(), 2), {}));
    TC_ASSIGN_OR_RETURN(auto control,
                        OpenHostControl(joined, absl::Minutes(1)));
    EXPECT_EQ(control.get(), offered);
    return absl::OkStatus();
  }));
  unsetenv("TREECOMM_SHM");
  open_mpi_control = nullptr;
}

TEST(ExitDeathTest, ACommunicatorThatOutlivesNcclsExitHandlersLeavesItAlone) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  static NcclStandIn* gpus = nullptr;
  static Communicator* global = nullptr;
  const auto run = [] {
    std::atexit([] {
      delete global;
      auto calls = gpus->counters(0).calls;
      std::_Exit(calls["ncclCommFinalize"] + calls["ncclCommAbort"] == 0 ? 7
                                                                         : 1);
    });
    gpus = new NcclStandIn({.gpus = 1});
    const auto share = [](absl::Span<std::byte>) { return absl::OkStatus(); };
    global = new Communicator(CreateNcclCommunicator(0, 1, share).value());
    std::exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(7), "");
}

TEST_F(Start, ThroughAFileIgnoresACrashedJobs) {
  const std::string magic = "treecomm id 1\n";
  std::ofstream(folder_ + "/id") << magic << std::string(176, 'x');
  std::ofstream(folder_ + "/id.2") << magic << std::string(16, 'x');
  OnThreads(3, [&](int rank) -> absl::Status {
    absl::SleepFor(absl::Milliseconds(rank == 1 ? 0 : 30 + 15 * rank));
    UniqueId id = {static_cast<std::byte>(rank + 1)};
    TC_RETURN_IF_ERROR(ShareThroughFile(Launched(rank, 3), {}, id));
    EXPECT_TRUE(id == UniqueId{std::byte{1}});
    return absl::OkStatus();
  });
  EXPECT_TRUE(std::filesystem::is_empty(folder_));
}

TEST_F(Start, ThroughAFileFailsClearlyAndLosesNothing) {
  const auto share = [](const LaunchedRank& self) {
    UniqueId id = {};
    return ShareThroughFile(self, Deadline::After(kShort), id);
  };
  EXPECT_ERROR(share(Launched(0, 3)), kTooLate, "ranks 1-2", folder_);
  EXPECT_ERROR(share(Launched(2, 3)), kTooLate, "rank 0", "TREECOMM_ID_FILE");
  EXPECT_TRUE(std::filesystem::is_empty(folder_));
  EXPECT_ERROR(share({0, 2, 0, folder_ + "/no/id"}), kUnavailable,
               "cannot write");
  std::ofstream(folder_ + "/id") << "precious";
  EXPECT_ERROR(share(Launched(0, 2)), kBadInput, "holds something else");
  EXPECT_EQ(std::filesystem::file_size(folder_ + "/id"), 8);
}

// Returns how often GPU 0 joined a communicator after the first run.
int64_t Exercise(World& world, const NcclStandIn& stand_in) {
  const auto joins = [&] {
    auto calls = stand_in.counters(0).calls;
    return calls["ncclCommInitRankConfig"] + calls["ncclCommSplit"];
  };
  EXPECT_EQ(world.max_ranks(), 4);
  EXPECT_OK(world.Run(ExpectWorking));
  const int64_t before = joins();
  EXPECT_OK(world.Run(ExpectWorking));
  EXPECT_OK(world.Run(ExpectWorking, {.ranks = 2}));  // Joins.
  EXPECT_OK(world.Run([](Communicator& comm) {
    if (comm.rank() == 1) comm.Abort();
    return absl::OkStatus();
  }));
  EXPECT_OK(world.Run(ExpectWorking));  // Joins.
  EXPECT_ERROR(
      world.Run([](Communicator&) { return absl::AbortedError("no data"); }),
      kAborted, "rank ", ": no data");
  EXPECT_OK(world.Run(ExpectWorking, {.ranks = 2}));
  EXPECT_ERROR(world.Run(ExpectWorking, {.ranks = 5}), kBadInput, "has 4");
  return joins() - before;
}

TEST_F(Start, AWorldOfThreadsReusesWhatIsUsable) {
  EXPECT_EQ(Exercise(*OpenThreadWorld().value(), stand_in_), 2);
}

#ifdef __linux__
TEST_F(Start, ALaunchersNeighboursAgreeWithoutWaitingForTheGpu) {
  for (const bool shares : {true, false}) {
    setenv("TREECOMM_SHM", shares ? "" : "0", 1);
    OnThreads(3, [&](int rank) -> absl::Status {
      TC_ASSIGN_OR_RETURN(const auto world,
                          OpenProcessWorld(Launched(rank, 3)));
      return world->Run([&](Communicator& comm) -> absl::Status {
        TC_ASSIGN_OR_RETURN(const Tree tree, ToDevice(comm, Sample(1)));
        const int64_t before = stand_in_.counters(rank).host_waits;
        const absl::StatusOr<Tree> sum = AllReduce(comm, tree);
        EXPECT_EQ(stand_in_.counters(rank).host_waits - before, shares ? 0 : 1);
        return ExpectSample(comm, sum, 3);
      });
    });
  }
  setenv("TREECOMM_SHM", "no", 1);
  EXPECT_ERROR(OpenProcessWorld(Launched(0, 1)).status(), kBadInput, "0 or 1");
  unsetenv("TREECOMM_SHM");
}
#endif

TEST_F(Start, AWorldOfProcessesReusesWhatIsUsable) {
  OnThreads(4, [&](int rank) -> absl::Status {
    TC_ASSIGN_OR_RETURN(const auto world, OpenProcessWorld(Launched(rank, 4)));
    EXPECT_EQ(world->has_rank_zero(), rank == 0);
    const int64_t joins = Exercise(*world, stand_in_);
    EXPECT_TRUE(rank != 0 || joins == 2) << joins;
    EXPECT_ERROR(world->Run(ExpectWorking, {.ranks = rank == 3 ? 1 : 2}),
                 absl::StatusCode::kFailedPrecondition, "asks for");
    return absl::OkStatus();
  });
}

}  // namespace
}  // namespace treecomm::internal::gpu
