// Finds and opens ledgers.
#pragma once

#include <string>
#include <vector>

#include "observe/ledger.h"

namespace cudaclean {

struct Process;

// Something that we could not read, or were not allowed to.
struct Problem {
  std::string file;  // empty if it is about no one file
  std::string message;
  bool operator==(const Problem&) const = default;
};

// CUDACLEAN_DIR, or null.
const char* chosen_ledger_folder();

// Where a user's ledgers go: CUDACLEAN_DIR, or the default.
std::string ledger_folder_of(uid_t user);
std::string own_ledger_folder();

// CUDACLEAN_DIR, or else the default folder of every user.
std::vector<std::string> ledger_folders();

// Adds the folder's ledgers to `processes`: all of them, or those of one job.
void read_ledger_folder(const std::string& folder, const std::string& job,
                        std::vector<Ledger>& ledgers, std::vector<Problem>& problems);

enum class Depth { kHead, kWhole };

// One ledger, which must belong to `owner`. Nothing if it is gone or damaged.
std::optional<Ledger> read_ledger_file(const std::string& path, uid_t owner,
                                       std::vector<Problem>& problems, Depth depth = Depth::kWhole);

// Reads its tensor file again, with the ring. A running job turns that over in a second.
void add_events(Ledger& ledger, std::vector<Problem>& problems);

// The ledger that this process writes in a /dev/shm other than ours, as in a container. Nothing if
// CUDACLEAN_DIR is set. The process needs its details.
std::optional<Ledger> read_contained_ledger(const Process& process, const std::string& job,
                                            const std::vector<Ledger>& read_so_far,
                                            std::vector<Problem>& problems);

}  // namespace cudaclean
