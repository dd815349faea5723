// Finds and reads histories. Another user's is untrusted input.
#pragma once

#include "files.h"
#include "history/entry.h"
#include "observe/ledger_folders.h"

namespace cudaclean {

inline constexpr char kEntrySuffix[] = ".json";
inline constexpr char kCopiesFolder[] = "/ledgers";
inline constexpr size_t kMostEntries = 20'000;

struct HistoryFolder {
  std::string path;
  uid_t user = 0;
  gid_t group = 0;
};

bool history_is_off();

// `wanted` is the folder by the job's settings or, if that is left out, by ours. It gives way to
// the default where it is empty, and where sudo has left root with another user's HOME.
std::string own_history_folder(std::optional<std::string> wanted = {});

// Ours. Root also gets those of the other users, or of that one, unless CUDACLEAN_HISTORY is set.
std::vector<HistoryFolder> history_folders(std::optional<uid_t> only = {});

bool is_entry_name(std::string_view file);

// Nothing if there is no such file. Throws std::runtime_error, which says what is wrong with it.
std::optional<Entry> read_entry(const Descriptor& folder, uid_t owner, const std::string& name);

// Adds all its entries, or those of one PID.
void read_history(const HistoryFolder& folder, std::optional<int> pid, std::vector<Entry>& entries,
                  std::vector<Problem>& problems);

// The copy of its ledger, with the entry's ending. Nothing if the history has none.
std::optional<Ledger> read_saved_ledger(const Entry& entry, std::vector<Problem>& problems);

}  // namespace cudaclean
