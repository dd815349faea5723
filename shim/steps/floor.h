// Keeps a site's floor: what it still holds when a step first comes to it. Only under the file's
// lock.
#pragma once

#include "ledger/writer.h"
#include "steps/clock.h"

namespace cudaclean::steps {

// May append to the file.
[[gnu::cold, gnu::noinline]] void note_rise(ledger::Writer& writer, ledger::Ref floor,
                                            const Clock& clock);

// The site held `before`, and now makes `bytes`. May append to the file.
inline void note_floor(ledger::Writer& writer, ledger::Ref ref, const Clock& clock,
                       ledger::Amount before, uint64_t bytes, uint64_t now_ns) {
  auto& floor = writer.at<ledger::Floor>(ref);
  floor.after = {before.bytes + bytes, before.count + 1};
  floor.serial = clock.serial();
  floor.time_ns = now_ns;
  if (floor.step == clock.step()) return;
  floor.step = clock.step();
  if (++floor.runs == 1) floor.first_step = floor.step;
  floor.latest = before;
  if (before.bytes > floor.top.bytes || before.count > floor.top.count) [[unlikely]]
    return note_rise(writer, ref, clock);
  floor.low = least(floor.low, before);
}

}  // namespace cudaclean::steps
