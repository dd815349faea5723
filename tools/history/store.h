// Writes our own history, and keeps it within its bounds. Any call may hang with the folder.
#pragma once

#include "files.h"
#include "history/entry.h"

namespace cudaclean {

// All throw std::runtime_error, with the folder and the cause.
class HistoryStore {
 public:
  explicit HistoryStore(std::string path);

  std::optional<Entry> find(const std::string& name) const;  // nothing if it is damaged, too
  void put(const Entry& entry) const;
  void copy_files(const Ledger& ledger) const;

 private:
  void prune() const;

  std::string path_;
  Descriptor folder_;
};

}  // namespace cudaclean
