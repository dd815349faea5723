#include "diagnose/job_members.h"

namespace cudaclean {

bool descends_from(const Tasks& tasks, const Task* task, int ancestor) {
  for (size_t depth = 0; depth < tasks.size(); ++depth) {
    if (task->stat.parent == ancestor) return true;
    const auto parent = tasks.find(task->stat.parent);
    // A parent younger than its child got that PID in the middle of the scan.
    if (parent == tasks.end() || parent->second.stat.start_ticks > task->stat.start_ticks) break;
    task = &parent->second;
  }
  return false;
}

std::vector<int> descendants_of(const Tasks& tasks, int ancestor) {
  std::vector<int> found;
  for (const auto& [pid, task] : tasks) {
    if (!task.stat.ended() && descends_from(tasks, &task, ancestor)) found.push_back(pid);
  }
  return found;
}

}  // namespace cudaclean
