// Tells the bundle's script what it runs on. The first line is the number of
// GPUs, then this process's rank and the job's size, which is 0 with no
// launcher.

#include <iostream>

#include "treecomm/backends/nccl/launcher.h"
#include "treecomm/backends/nccl/nccl_backend.h"

int main() {
  const auto system = treecomm::GetNcclSystem();
  const auto self = treecomm::internal::gpu::ReadLauncher();
  if (!system.ok() || !self.ok()) {
    std::cerr << (system.ok() ? self.status() : system.status()).message()
              << "\n";
    return 1;
  }
  const treecomm::internal::gpu::LaunchedRank rank =
      self->value_or(treecomm::internal::gpu::LaunchedRank{.size = 0});
  std::cout << system->gpus << " " << rank.rank << " " << rank.size << "\n"
            << system->ToString() << "\n";
}
