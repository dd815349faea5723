#include "diagnose/view.h"

#include <algorithm>
#include <map>

#include "diagnose/shortage.h"

namespace cudaclean {
namespace {

template <class KeyOf>
std::vector<Group> group_by(const Process& process, KeyOf key_of) {
  std::map<std::invoke_result_t<KeyOf, ledger::Allocation>, size_t> index;
  std::vector<Group> groups;
  for (const ledger::Allocation& allocation : process.allocations) {
    const auto [entry, is_new] = index.try_emplace(key_of(allocation), groups.size());
    if (is_new) groups.push_back({0, 0, &allocation});
    groups[entry->second].bytes += allocation.bytes;
    ++groups[entry->second].count;
  }
  std::ranges::stable_sort(groups, std::greater(), &Group::bytes);
  return groups;
}

std::vector<const Process*> with_pid(const Snapshot& snapshot, int pid, bool foreign) {
  std::vector<const Process*> found;
  for (const Process& process : snapshot.processes) {
    if (process.pid == pid && process.foreign_pid == foreign) found.push_back(&process);
  }
  return found;
}

bool just_ran_out(const Snapshot& snapshot, const Process& process) {
  return has_open_shortage(process) &&
         snapshot.since(process, process.header.ending.seen_ns) < kStillNews;
}

}  // namespace

std::vector<const Process*> select_processes(const Snapshot& snapshot, const Diagnosis& diagnosis,
                                             const Selection& selection) {
  std::vector<const Process*> chosen;
  if (selection.pid) {
    chosen = with_pid(snapshot, *selection.pid, false);
    // Another namespace's number is taken only when it cannot be mistaken for one of ours.
    if (chosen.empty() && snapshot.task(*selection.pid) == nullptr) {
      chosen = with_pid(snapshot, *selection.pid, true);
    }
    if (!selection.all && chosen.size() > 1) chosen.erase(chosen.begin(), chosen.end() - 1);
    return chosen;
  }
  for (const Process& process : snapshot.processes) {
    if (selection.all || process.lives() || just_ran_out(snapshot, process) ||
        std::ranges::count(diagnosis.findings, &process, &Finding::process) > 0) {
      chosen.push_back(&process);
    }
  }
  return chosen;
}

std::vector<Group> group_by_site(const Process& process) {
  return group_by(process, [](const ledger::Allocation& allocation) {
    return std::tuple(allocation.site, allocation.kind, allocation.gpu);
  });
}

std::vector<Group> group_by_thread(const Process& process) {
  return group_by(process, [](const ledger::Allocation& allocation) {
    return std::pair(allocation.thread, account_of(allocation.kind));
  });
}

}  // namespace cudaclean
