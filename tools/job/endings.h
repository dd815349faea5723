// Learns how each GPU process of a job ends, and tells its ledger and the history. A process that
// is killed or crashes cannot do that itself.
#pragma once

#include <map>
#include <set>

#include "act/save_history.h"

namespace cudaclean {

class JobEndings {
 public:
  JobEndings(std::string ledger_folder, std::string tag);

  // Several times a second: the kernel tells only of processes that were found alive.
  void look();
  // Of a child of ours.
  void note(int pid, int wait_status);

 private:
  struct Watched {
    int pid = 0;  // 0 if it is in another namespace
    uint64_t start_ticks = 0;
    Descriptor pidfd{};
    std::optional<int> wait_status{};
  };

  void find_new_ledgers();
  void watch(const std::string& name);
  bool has_ended(const std::string& name, Watched& process) const;
  void save(const std::vector<ToSave>& ended);

  const std::string folder_;
  const std::string tag_;
  uint64_t listed_unix_ns_ = 0;
  std::set<std::string> known_;
  std::map<std::string, Watched> watched_;
  bool has_given_up_ = false;
};

}  // namespace cudaclean
