// What one rank of a communicator has handed to its transport.

#ifndef TREECOMM_CORE_CALL_STATS_H_
#define TREECOMM_CORE_CALL_STATS_H_

#include <cstdint>

namespace treecomm {

struct Stats {
  friend bool operator==(const Stats&, const Stats&) = default;

  // What happened between two readings.
  friend Stats operator-(const Stats& after, const Stats& before) {
    return {after.rounds - before.rounds, after.messages - before.messages,
            after.bytes_sent - before.bytes_sent,
            after.bytes_received - before.bytes_received,
            after.control_bytes - before.control_bytes};
  }

  // Batches, control and data alike.
  int64_t rounds = 0;
  // Sends, receives and flat collectives in those batches.
  int64_t messages = 0;
  // Tensor elements, also those that ride in an agreement. What a rank gives to
  // a flat collective counts once, however many ranks get it.
  int64_t bytes_sent = 0;
  int64_t bytes_received = 0;
  // Everything else, sent and received: headers, keys, shapes, plain values.
  int64_t control_bytes = 0;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_CALL_STATS_H_
