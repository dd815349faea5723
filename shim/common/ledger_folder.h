// The folder that holds a user's ledgers.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "files.h"

namespace cudaclean::ledger {

// Opens the folder, making it if need be. It must belong to us; otherwise `problem` says why not.
Descriptor open_folder(const std::string& path, std::string& problem);
// The same without allocating. errno says why not.
Descriptor open_own_folder(const char* path, bool make = true);

// How many bytes one of our files may take now, if that is `needed` or more. Together they leave
// half of a tmpfs free: Docker gives /dev/shm 64 MiB, and DataLoaders need it. Allocates nothing.
uint64_t room_in(const Descriptor& folder, bool is_new_file, uint64_t needed);

// The lock that marks a file's writer as alive.
bool take_lock(const Descriptor& file);
bool is_locked(const Descriptor& file);

struct Retention {
  std::chrono::seconds age = std::chrono::hours(7 * 24);
  uint64_t bytes = 64U << 20;  // and on a tmpfs, at most an eighth of that
};

// Removes ended ledgers, oldest first, until those left are young and small enough. Those of a
// job whose "<job>.keep" file is locked stay. With N files in the folder and N over 32, it does so
// with a chance of 32 in N.
void prune(const Descriptor& folder, const Retention& retention = {});

}  // namespace cudaclean::ledger
