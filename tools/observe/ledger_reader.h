// Reads a ledger, which is untrusted input and may be changing.
#pragma once

#include <cstring>
#include <functional>
#include <span>
#include <stdexcept>

#include "observe/ledger.h"

namespace cudaclean {

struct DamagedLedger : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Fills the span from an offset in the ledger; false if the ledger is too short.
using ReadAt = std::function<bool(uint64_t offset, std::span<char> into)>;

struct Format {
  const char* name;
  uint64_t magic;
  uint32_t version;
};
inline constexpr Format kLedgerFormat{"ledger", ledger::kMagic, ledger::kVersion};
inline constexpr Format kTensorFormat{"tensor file", ledger::kTensorMagic, ledger::kTensorVersion};

using Bytes = std::span<const char>;
using VisitRecord = std::function<void(Ref, ledger::Type, Bytes)>;

// A file may lack the fields from `least` bytes on, which were added later.
template <class Record>
Record copy_of(Bytes bytes, size_t least = sizeof(Record)) {
  if (bytes.size() < least) throw DamagedLedger("a record is too short");
  Record record{};
  std::memcpy(static_cast<void*>(&record), bytes.data(), std::min(bytes.size(), sizeof record));
  return record;
}

// One pass over a file of either format. It takes all the records that it knows but allocations,
// and shows every record to `visit`. Throws DamagedLedger.
Ledger read_records(const ReadAt& read_at, const Format& format, const VisitRecord& visit);

// Throws DamagedLedger. Fills in what the file says, and nothing else.
Ledger read_ledger(const ReadAt& read_at, bool writer_may_run);

// The same for only the header and the origin, which takes no time however large the ledger is.
Ledger read_head(const ReadAt& read_at);

// "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
std::string format_uuid(std::span<const std::byte, 16> uuid);

}  // namespace cudaclean
