// The calls that a communicator serves.

#ifndef TREECOMM_CORE_CALL_OPERATION_H_
#define TREECOMM_CORE_CALL_OPERATION_H_

#include <cstdint>
#include <string_view>

namespace treecomm::internal {

// The numbers are part of the wire format.
enum class Operation : uint8_t {
  kBarrier,
  kSplit,
  kBroadcast,
  kAllReduce,
  kReduce,
  kAllGather,
  kGather,
  kAllGatherConcat,
  kAllToAll,
  kDispatch,
  kScatter,
  kUndispatch,
  kSeqToHeads,
  kHeadsToSeq,
  kReshard,
  kDistribute,
  kCollect,
  kCallSharded,
  kDuplicate,
  kTransfer,
  kRun,
  // The rest are not collectives.
  kSend,
  kRecv,
  kSendRecv,
  kRunPair,
  kToHost,
  kToDevice,
  kSynchronize,
};

constexpr bool IsCollective(Operation operation) {
  return operation <= Operation::kRun;
}

// "AllReduce", or "PrepareAllReduce". Of static lifetime.
inline std::string_view OperationName(Operation operation, bool prepares) {
  static constexpr std::string_view kNames[] = {
      "PrepareBarrier",    "PrepareSplit",
      "PrepareBroadcast",  "PrepareAllReduce",
      "PrepareReduce",     "PrepareAllGather",
      "PrepareGather",     "PrepareAllGatherConcat",
      "PrepareAllToAll",   "PrepareDispatch",
      "PrepareScatter",    "PrepareUndispatch",
      "PrepareSeqToHeads", "PrepareHeadsToSeq",
      "PrepareReshard",    "PrepareDistribute",
      "PrepareCollect",    "PrepareCallSharded",
      "PrepareDuplicate",  "PrepareTransfer",
      "PrepareRun",        "PrepareSend",
      "PrepareRecv",       "PrepareSendRecv",
      "PrepareRun",        "PrepareToHost",
      "PrepareToDevice",   "PrepareSynchronize"};
  if (operation > Operation::kSynchronize) return "an unknown operation";
  std::string_view name = kNames[static_cast<int>(operation)];
  if (!prepares) name.remove_prefix(std::string_view("Prepare").size());
  return name;
}

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_CALL_OPERATION_H_
