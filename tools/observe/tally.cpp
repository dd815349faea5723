#include "observe/tally.h"

#include <sys/stat.h>

#include "ledger_folder.h"
#include "observe/ledger_folders.h"

namespace cudaclean {
namespace {

// The file has a byte for each event, so several processes can add to it without a lock.
Descriptor open_tally(Tally tally) {
  const Descriptor folder = ledger::open_own_folder(own_ledger_folder().c_str());
  if (!folder) return {};
  return Descriptor(
      openat(folder.get(), tally == Tally::kEndedByTimer ? "ended.count" : "out-of-memory.count",
             O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
}

}  // namespace

void add_to(Tally tally, int64_t events) {
  if (events <= 0) return;
  const std::string marks(static_cast<size_t>(events), '.');
  [[maybe_unused]] const ssize_t written =
      write(open_tally(tally).get(), marks.data(), marks.size());
}

std::optional<uint64_t> count_of(Tally tally) {
  struct stat status {};
  if (fstat(open_tally(tally).get(), &status) != 0) return std::nullopt;
  return static_cast<uint64_t>(status.st_size);
}

}  // namespace cudaclean
