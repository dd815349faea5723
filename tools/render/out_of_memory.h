// The lines that explain a call that ran out of memory. The shim prints them under its own.
#pragma once

#include "diagnose/diagnosis.h"
#include "render/stack_text.h"

namespace cudaclean {

// The cause and the fix, the line that asked, and the lines that held the most.
std::string render_shortage(const Process& process, const ledger::Shortage& shortage,
                            const StackFor& stack_for);

// The line that asked, and the lines that now hold the most of the driver's memory on that GPU.
std::string render_driver_share(const Process& process, uint8_t gpu, Ref asker,
                                const StackFor& stack_for);

// What render_other_holders() gave at the shortage. Empty if there was no other.
std::string render_holders_then(const Process& process);

// Who else holds the GPU with this UUID, and what `reap` could free.
std::string render_other_holders(const Snapshot& snapshot, const std::vector<Holder>& holders,
                                 int pid, const std::string& uuid);

}  // namespace cudaclean
