#include "act/recall.h"

#include <fmt/core.h>

#include "act/save_history.h"
#include "history/folders.h"
#include "history_place.h"

namespace cudaclean {
namespace {

// Its entry was saved while it ran. The folder may be shared with other machines and containers.
bool has_ended_since(const Snapshot& snapshot, const Entry& entry) {
  constexpr uint64_t kMarginNs = 30'000'000'000;
  if (entry.boot_id == snapshot.boot_id && entry.pid_namespace == snapshot.pid_namespace) {
    const auto stat = read_stat(entry.pid);
    return !stat || stat->ended() || stat->start_ticks != entry.start_ticks;
  }
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  if (entry.boot_id != snapshot.boot_id && entry.origin.host == host) return true;
  return snapshot.now_unix_ns >
         entry.seen_ns + 2 * time_to_next_save(entry.seen_ns - entry.started_ns) + kMarginNs;
}

std::vector<Entry> saved_entries(Snapshot& snapshot, std::optional<uid_t> user,
                                 std::optional<int> pid) {
  std::vector<Entry> entries;
  for (const HistoryFolder& folder : history_folders(user))
    read_history(folder, pid, entries, snapshot.problems);
  std::erase_if(entries, [&](const Entry& entry) { return entry.uid != user.value_or(entry.uid); });
  for (Entry& entry : entries)
    entry.has_ended = entry.has_ended || has_ended_since(snapshot, entry);
  return entries;
}

}  // namespace

std::vector<Entry> recall_entries(Snapshot& snapshot, std::optional<uid_t> user) {
  std::vector<Entry> entries = saved_entries(snapshot, user, {});
  std::map<std::pair<uid_t, std::string>, size_t> places;
  for (size_t at = 0; at < entries.size(); ++at) places[{entries[at].uid, entries[at].name}] = at;
  for (const Ledger& ledger : snapshot.ledgers) {
    if (ledger.file_owner != user.value_or(ledger.file_owner)) continue;
    const auto saved = places.find({ledger.file_owner, name_of_entry(ledger)});
    if (saved == places.end()) {
      entries.push_back(whole_entry_of(ledger));
      entries.back().is_listed = belongs_in_history(ledger);
      continue;
    }
    // A ledger is newer than its entry, unless that knows how the process ended.
    Entry& entry = entries[saved->second];
    if (entry.exit_status || entry.signal) continue;
    Entry old = std::exchange(entry, whole_entry_of(ledger));
    entry.saved_in = std::move(old.saved_in);
    entry.command = std::move(old.command);
  }
  return entries;
}

std::optional<Entry> latest_failure(Snapshot& snapshot) {
  const std::vector<Entry> entries = recall_entries(snapshot, snapshot.viewer);
  const Entry* latest = nullptr;
  for (const PastJob& job : jobs_of(entries)) {
    const Entry* first = job.first_to_run_out();
    if (first != nullptr && (latest == nullptr || first->ran_out_ns > latest->ran_out_ns))
      latest = first;
  }
  return latest != nullptr ? std::optional(*latest) : std::nullopt;
}

std::optional<Entry> saved_entry(Snapshot& snapshot, int pid) {
  const std::vector<Entry> entries = saved_entries(snapshot, {}, pid);
  if (entries.empty()) return std::nullopt;
  // Another user's entry can claim any PID and time.
  return std::ranges::max(entries, {}, [&](const Entry& entry) {
    return std::pair(entry.uid == snapshot.viewer, entry.seen_ns);
  });
}

Ledger* recall_ledger(Snapshot& snapshot, const Entry& entry) {
  for (Ledger& ledger : snapshot.ledgers) {
    if (ledger.file_owner == entry.uid && name_of_entry(ledger) == entry.name) return &ledger;
  }
  auto saved = read_saved_ledger(entry, snapshot.problems);
  if (!saved) return nullptr;
  saved->foreign_pid =
      entry.boot_id != snapshot.boot_id || entry.pid_namespace != snapshot.pid_namespace;
  return &snapshot.ledgers.emplace_back(std::move(*saved));
}

Ledger* latest_ledger(Snapshot& snapshot, int pid) {
  Ledger* latest = nullptr;
  for (Ledger& ledger : snapshot.ledgers) {
    if (ledger.pid == pid && (latest == nullptr || latest->foreign_pid || !ledger.foreign_pid))
      latest = &ledger;
  }
  return latest;
}

Ledger& need_ledger(Snapshot& snapshot, std::optional<int> pid) {
  if (Ledger* ledger = pid ? latest_ledger(snapshot, *pid) : nullptr) return *ledger;
  const auto entry = pid ? saved_entry(snapshot, *pid) : latest_failure(snapshot);
  if (Ledger* ledger = entry ? recall_ledger(snapshot, *entry) : nullptr) return *ledger;
  if (entry) {
    throw std::runtime_error(fmt::format(
        "pid {} has no ledger any more. The history keeps only those of the latest processes that "
        "ran out of memory, or died under cudaclean run",
        entry->pid));
  }
  throw std::runtime_error(
      pid ? fmt::format("pid {} has no ledger. To list the jobs: cudaclean history", *pid)
          : "no job of yours has run out of memory, so name a process with --pid. To list the "
            "jobs: cudaclean history");
}

}  // namespace cudaclean
