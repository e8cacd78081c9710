// A libnccl.so.2, built against NCCL's own header, that writes down its calls.

#include "treecomm/backends/nccl/cuda/fake_libnccl.h"

#include <nccl.h>

#include <cstring>
#include <sstream>

namespace {

treecomm::FakeLibnccl state;

template <typename... Arguments>
ncclResult_t Note(const char* name, Arguments... arguments) {
  std::ostringstream text;
  text << name;
  ((text << ' ' << arguments), ...);
  state.last_call = text.str();
  return static_cast<ncclResult_t>(state.result);
}

int MaxCtas(const ncclConfig_t& config) {
  return config.maxCTAs == NCCL_CONFIG_UNDEF_INT ? -1 : config.maxCTAs;
}

template <typename T>
ncclResult_t Give(T* result, T value) {
  *result = value;
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

treecomm::FakeLibnccl* FakeState() { return &state; }

ncclResult_t ncclGetVersion(int* version) {
  return Give(version, state.version);
}
const char* ncclGetErrorString(ncclResult_t) { return "remote error"; }
const char* ncclGetLastError(ncclComm_t) { return "socket closed"; }
ncclResult_t ncclCommUserRank(ncclComm_t, int* rank) { return Give(rank, 1); }
ncclResult_t ncclCommCount(ncclComm_t, int* size) {
  ++state.counts;
  return Give(size, 2);
}
ncclResult_t ncclCommCuDevice(ncclComm_t, int* gpu) { return Give(gpu, 3); }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* result) {
  return Give(result, static_cast<ncclResult_t>(state.result));
}
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::strncpy(id->internal, "id", sizeof(id->internal));
  return ncclSuccess;
}
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id,
                                    int rank, ncclConfig_t* config) {
  return Note("init", comm, id.internal, rank, size, config->blocking,
              MaxCtas(*config));
}
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key,
                           ncclComm_t* child, ncclConfig_t* config) {
  return Note("split", comm, color, key, child, config->blocking,
              MaxCtas(*config));
}
ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return Note("finalize", comm);
}
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return Note("destroy", comm); }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return Note("abort", comm); }
ncclResult_t ncclGroupStart() { return Note("start"); }
ncclResult_t ncclGroupEnd() { return Note("end"); }

ncclResult_t ncclSend(const void* src, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t comm, cudaStream_t stream) {
  return Note("send", src, count, type, peer, comm, stream);
}
ncclResult_t ncclRecv(void* dst, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return Note("recv", dst, count, type, peer, comm, stream);
}
ncclResult_t ncclBroadcast(const void* src, void* dst, size_t count,
                           ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return Note("broadcast", src, dst, count, type, root, comm, stream);
}
ncclResult_t ncclAllGather(const void* src, void* dst, size_t count,
                           ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return Note("allgather", src, dst, count, type, comm, stream);
}
ncclResult_t ncclAllReduce(const void* src, void* dst, size_t count,
                           ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return Note("allreduce", src, dst, count, type, op, comm, stream);
}
ncclResult_t ncclReduce(const void* src, void* dst, size_t count,
                        ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return Note("reduce", src, dst, count, type, op, root, comm, stream);
}
ncclResult_t ncclReduceScatter(const void* src, void* dst, size_t count,
                               ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return Note("reducescatter", src, dst, count, type, op, comm, stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
