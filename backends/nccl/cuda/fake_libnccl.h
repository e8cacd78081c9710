// What a test shares with the fake libnccl.so.2, through its FakeState().

#ifndef TREECOMM_BACKENDS_NCCL_CUDA_FAKE_LIBNCCL_H_
#define TREECOMM_BACKENDS_NCCL_CUDA_FAKE_LIBNCCL_H_

#include <string>

namespace treecomm {

struct FakeLibnccl {
  int version = 0;
  int result =
      0;  // Of every call that is written down, and the asynchronous one.
  std::string last_call;
  int counts = 0;  // Calls of ncclCommCount.
};

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_NCCL_CUDA_FAKE_LIBNCCL_H_
