#include "treecomm/backends/host/host_device.h"

#include <cstring>
#include <limits>
#include <thread>
#include <vector>

#include "absl/base/config.h"
#include "gtest/gtest.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace treecomm {
namespace {

constexpr int64_t kMiB = 1 << 20;

class HostDevice : public testing::Test {
 protected:
  Buffer Allocate(int64_t bytes) { return device_->Allocate(bytes).value(); }
  HostMemoryStats stats() { return GetHostMemoryStats(*device_).value(); }

  std::shared_ptr<Device> device_ = CreateHostDevice();
};

TEST_F(HostDevice, GivesAlignedMemoryWithLittleWaste) {
  for (int64_t bytes = 1; bytes < 8 * kMiB; bytes += 1 + bytes / 7) {
    Buffer buffer = Allocate(bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.get()) % 64, 0U);
    buffer.get()[0] = buffer.get()[bytes - 1] = std::byte{1};
    buffer.reset();
    EXPECT_GE(stats().idle_bytes, bytes);
    EXPECT_LT(stats().idle_bytes, bytes + std::max<int64_t>(bytes / 8, 64) + 1);
    device_->ReleaseUnusedMemory();
    EXPECT_EQ(stats().idle_bytes, 0);
  }
}

TEST_F(HostDevice, ReusesABlockForSizesDownToHalf) {
  const std::byte* first = Allocate(4 * kMiB).get();
  for (int64_t bytes = 4 * kMiB; bytes >= 2 * kMiB; bytes -= 100'000) {
    EXPECT_EQ(Allocate(bytes).get(), first);
  }
  EXPECT_EQ(stats().system_allocations, 1);
  EXPECT_NE(Allocate(kMiB).get(), first);
}

TEST_F(HostDevice, AGrowingResultLeavesNoTrail) {
  for (int64_t bytes = kMiB; bytes <= 32 * kMiB; bytes += kMiB / 4) {
    Allocate(bytes);
  }
  EXPECT_EQ(stats().idle_bytes, 32 * kMiB);
}

TEST_F(HostDevice, ARepeatedPatternSettles) {
  const auto step = [&] {
    Allocate(kMiB);
    const Buffer held[] = {Allocate(3 * kMiB / 2), Allocate(kMiB),
                           Allocate(2 * kMiB), Allocate(100)};
    Allocate(5 * kMiB / 2);
  };
  for (int i = 0; i < 5; ++i) step();
  const int64_t settled = stats().system_allocations;
  for (int i = 0; i < 5; ++i) step();
  EXPECT_EQ(stats().system_allocations, settled);
}

TEST_F(HostDevice, CountsBytes) {
  Buffer a = Allocate(1000);
  Buffer alias(a, a.get() + 10);
  Allocate(500);
  a.reset();
  EXPECT_EQ(stats().bytes_in_use, 1000);
  EXPECT_EQ(stats().peak_bytes_in_use, 1500);
  EXPECT_EQ(stats().allocations, 2);
  device_->ReleaseUnusedMemory();
  EXPECT_EQ(stats().peak_bytes_in_use, 1000);
  alias.reset();
  EXPECT_EQ(stats().bytes_in_use, 0);
}

TEST_F(HostDevice, DropsTheOldestPastTheCap) {
  device_ = CreateHostDevice({.max_idle_bytes = 2 * kMiB});
  Buffer buffers[] = {Allocate(kMiB), Allocate(kMiB / 4), Allocate(kMiB),
                      Allocate(3 * kMiB)};
  for (Buffer& buffer : buffers) buffer.reset();
  EXPECT_EQ(stats().idle_bytes, kMiB / 4 + kMiB);
}

TEST_F(HostDevice, RefusesImpossibleSizesAndCarriesOn) {
  for (int64_t bytes :
       {int64_t{1} << 48, std::numeric_limits<int64_t>::max()}) {
    EXPECT_TRUE(absl::IsResourceExhausted(device_->Allocate(bytes).status()));
  }
  EXPECT_TRUE(absl::IsInvalidArgument(device_->Allocate(0).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(device_->Allocate(-1).status()));
  EXPECT_NE(Allocate(1), nullptr);
  EXPECT_EQ(stats().bytes_in_use, 0);
}

TEST_F(HostDevice, BuffersOutliveItOnAnyThread) {
  std::vector<std::thread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back(
        [t, device = device_, gift = Allocate(kMiB)]() mutable {
          std::vector<Buffer> held(8);
          for (int i = 0; i < 2000; ++i) {
            Buffer& buffer = held[i % held.size()];
            EXPECT_TRUE(buffer == nullptr || *buffer == std::byte(t));
            buffer = device->Allocate(1 + i).value();
            std::memset(buffer.get(), t, 1 + i);
            if (i % 500 == 0) device->ReleaseUnusedMemory();
          }
          device.reset();
          std::memset(gift.get(), t, kMiB);
        });
  }
  device_.reset();
  for (std::thread& thread : threads) thread.join();
}

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
TEST_F(HostDevice, PoisonsSlackAndIdleBytes) {
  for (int64_t bytes : {int64_t{100}, kMiB + 1}) {
    Buffer buffer = Allocate(bytes);
    std::byte* data = buffer.get();
    EXPECT_EQ(__asan_region_is_poisoned(data, bytes + 1), data + bytes);
    buffer.reset();
    EXPECT_TRUE(__asan_address_is_poisoned(data));
  }
}
#endif

TEST_F(HostDevice, RunsBatchesAtOnceOrPrepared) {
  EXPECT_TRUE(device_->location().is_host());
  int32_t input = 3, copy = 0, total = 0, downloaded = 0;
  const auto bytes = [](int32_t& x) {
    return reinterpret_cast<std::byte*>(&x);
  };
  CopyBatch copies;
  copies.Add(bytes(input), bytes(copy), 4);
  ReduceBatch sums;
  sums.Add(DType::kI32, ReduceOp::kSum, 1,
           {{bytes(total), 1}, {bytes(copy), 1}}, bytes(total));
  ASSERT_TRUE(device_->Run(copies).ok());
  ASSERT_TRUE(device_->Run(sums).ok());
  input = 10;
  ASSERT_TRUE(device_->Upload(copies, bytes(copy), 4).ok());
  ASSERT_TRUE(device_->Run(sums).ok());
  EXPECT_EQ(total, 13);

  const auto prepared_copies = device_->Prepare(copies).value();
  const auto prepared_sums = device_->Prepare(sums).value();
  copies.Clear();
  sums.Clear();
  for (int32_t value : {100, 1000}) {
    input = value;
    ASSERT_TRUE(prepared_copies->Run().ok());
    ASSERT_TRUE(prepared_sums->Run().ok());
  }
  ASSERT_TRUE(device_->Download(bytes(total), bytes(downloaded), 4).ok());
  EXPECT_EQ(downloaded, 1113);
}

}  // namespace
}  // namespace treecomm
