// Copies chunks into one ring, with the kind of store that suits its reader.
//
// Ordinary stores are the fastest between cores that share a cache. Between
// others, as on two chiplets of an EPYC, each must first take its line back
// from the reader, and they can be ten times as slow as stores that stream past
// the caches. Threads move, so the copier times one chunk of each kind now and
// then.

#ifndef TREECOMM_BACKENDS_SHM_RING_COPIER_H_
#define TREECOMM_BACKENDS_SHM_RING_COPIER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "treecomm/backends/p2p/channel.h"

namespace treecomm::internal::shm {

inline constexpr int64_t kLeastStreamedBytes = 8 << 10;

// Chooses the stores for each chunk.
class StoreChooser {
 public:
  bool streams_next() const { return streams_ != (until_trial_ == 0); }
  bool times_next() const { return until_trial_ <= 1; }
  // After each chunk. `cost` is its time per byte, if it was to be timed.
  void Advance(double cost);

 private:
  bool streams_ = false;
  int until_trial_ = 3;  // The chunks before the next of the other kind.
  int votes_ = 0;        // Trials in a row that favoured the other kind.
  double usual_cost_ = 0;
};

class RingCopier {
 public:
  // `to` is aligned to 64 bytes. `buffer` is scratch memory. Returns whether it
  // streamed.
  bool Copy(p2p::Source from, int64_t bytes, std::byte* to,
            std::vector<std::byte>& buffer);

 private:
  StoreChooser chooser_;
};

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_RING_COPIER_H_
