// Writes the tensor file's ring of the latest events.
#pragma once

#include "ledger/writer.h"
#include "tensor_format.h"

namespace cudaclean::tensors {

// The bytes that a new file in that folder can spare for its ring. The sums matter more, so the
// ring is shorter, or is left out, where room is short.
uint32_t bytes_for_ring(const std::string& folder);

class RingWriter {
 public:
  explicit RingWriter(ledger::Writer& writer)
      : writer_(writer),
        places_(writer.file().exists() ? ledger::ring_places(writer.header()) : 0) {}

  // Under the file's lock. Returns how many events there have been, or 0 if there is no ring.
  uint64_t add(ledger::Event::Kind kind, uint8_t gpu, uint64_t address, uint64_t bytes,
               ledger::Ref record, uint64_t now_ns) {
    if (places_ == 0) [[unlikely]]
      return 0;
    auto& ring = writer_.at<ledger::Ring>(ledger::kRingAt);
    const auto place = static_cast<uint32_t>(ring.count & (places_ - 1));
    writer_.at<ledger::Event>(ledger::kEventsAt + place * uint32_t{sizeof(ledger::Event)}) =
        ledger::Event::of(kind, gpu, address, bytes, record, now_ns);
    ledger::publish(ring.count, ring.count + 1);
    return ring.count;
  }

 private:
  ledger::Writer& writer_;
  const uint32_t places_;
};

}  // namespace cudaclean::tensors
