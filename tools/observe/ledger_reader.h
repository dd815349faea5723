// Reads a ledger, which is untrusted input and may be changing.
#pragma once

#include <functional>
#include <span>
#include <stdexcept>

#include "observe/process.h"

namespace cudaclean {

struct DamagedLedger : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Fills the span from an offset in the ledger; false if the ledger is too short.
using ReadAt = std::function<bool(uint64_t offset, std::span<char> into)>;

// Throws DamagedLedger. Fills in what the file says, and nothing else.
Process read_ledger(const ReadAt& read_at, bool writer_may_run);

// "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
std::string format_uuid(const uint8_t (&uuid)[16]);

}  // namespace cudaclean
