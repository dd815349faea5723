// What /proc still shows of who started whom, by evidence that a new title does not wipe.
#pragma once

#include <map>
#include <vector>

#include "observe/snapshot.h"

namespace cudaclean {

class Families {
 public:
  explicit Families(const Snapshot& snapshot);
  const Snapshot& snapshot() const { return snapshot_; }

  // Its parent is not the process that started it.
  bool was_adopted(const Task& task) const;

  // For a process that we may not look into: it is a fork or a pool's worker, shows no sign of
  // having detached, and was adopted. That is no proof.
  bool seems_left_behind(const Task& task) const;

  // Its parent, if that started it as part of the same job; otherwise null.
  const Task* starter_of(const Task& task) const;

  // The other children of its parent.
  std::vector<const Task*> siblings_of(const Task& task) const;

  // Whether it has what multiprocessing gives a worker: a pipe each way to `starter`, and /dev/null
  // for its input. With no starter, the pipes must lead nowhere.
  bool has_sentinels(const Task& task, const Task* starter) const;

  // Both are false without rank variables.
  bool talks_to_a_rank(const Task& task) const;
  bool has_lost_its_store(const Task& task) const;

  // The two proofs that processes which have lost their starter are of one job. A process group, a
  // command line or a start time proves nothing: a sweep's jobs share them.
  bool are_ranks_together(const Task& one, const Task& other) const;
  bool had_one_launcher(const Task& one, const Task& other) const;

 private:
  bool is_command_of(const Task& task, const Task& parent) const;
  bool shell_has_moved_on(const Task& task, const Task& shell) const;

  const Snapshot& snapshot_;
  std::multimap<int, const Task*> children_;
  std::multimap<std::pair<ino_t, bool>, const Task*> pipe_ends_;  // by inode, and whether it writes
  std::multimap<std::pair<std::string, std::string>, const Task*> rank_connections_;
};

}  // namespace cudaclean
