// Counts of events for the metrics, kept in our ledger folder so that they outlast one command.
#pragma once

#include <cstdint>
#include <optional>

namespace cudaclean {

enum class Tally { kEndedByTimer, kOutOfMemory };

// A failure only loses the events.
void add_to(Tally tally, int64_t events);

// Nothing if no count can be kept there.
std::optional<uint64_t> count_of(Tally tally);

}  // namespace cudaclean
