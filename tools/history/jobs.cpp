#include "history/jobs.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace cudaclean {
namespace {

// What processes of one job have in common. A port or a shell serves one job after another, so it
// joins only those that ran at the same time.
struct Bond {
  std::string key;
  bool needs_overlap = false;
};

std::vector<Bond> bonds_of(const Entry& entry) {
  const auto process = [&](int pid, uint64_t start_ticks) {
    return fmt::format("process {} {} {} {}", pid, start_ticks, entry.pid_namespace, entry.boot_id);
  };
  std::vector<Bond> bonds{{process(entry.pid, entry.start_ticks)}};
  const ledger::Launcher& launcher = entry.launcher;
  if (is_rank_or_pools_worker(launcher.role))
    bonds.push_back(
        {process(launcher.pid, launcher.start_ticks), launcher.role == ledger::Role::kRank});
  if (!entry.job.empty()) bonds.push_back({"tag " + entry.job});
  if (!entry.origin.group.empty()) bonds.push_back({"group " + entry.origin.group, true});
  return bonds;
}

// For each entry, one that stands for its job.
std::vector<size_t> join(std::span<const Entry> entries) {
  std::vector<size_t> leaders(entries.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](size_t at) {
    while (leaders[at] != at) at = leaders[at] = leaders[leaders[at]];
    return at;
  };
  std::vector<size_t> by_start = leaders;
  std::ranges::sort(by_start, {}, [&](size_t at) { return entries[at].started_ns; });
  const auto end_of = [&](size_t at) {
    return entries[at].has_ended ? entries[at].seen_ns : UINT64_MAX;
  };
  std::unordered_map<std::string, size_t> last_to_end;
  for (const size_t at : by_start) {
    for (const Bond& bond : bonds_of(entries[at])) {
      size_t& other = last_to_end.try_emplace(fmt::format("{} {}", entries[at].uid, bond.key), at)
                          .first->second;
      if (!bond.needs_overlap || entries[at].started_ns <= end_of(other))
        leaders[leader_of(at)] = leader_of(other);
      if (end_of(at) > end_of(other)) other = at;
    }
  }
  for (size_t at = 0; at < leaders.size(); ++at) leaders[at] = leader_of(at);
  return leaders;
}

auto order_in_job(const Entry* entry) {
  return std::tuple(entry->has_failed() ? entry->failed_ns() : UINT64_MAX,
                    entry->origin.rank.value_or(-1), entry->started_ns, entry->pid);
}

}  // namespace

const Entry* PastJob::first_to_run_out() const {
  const Entry* first = nullptr;
  for (const Entry* entry : processes) {
    if (entry->ran_out() && (first == nullptr || entry->ran_out_ns < first->ran_out_ns))
      first = entry;
  }
  return first;
}

size_t PastJob::still_running() const {
  return static_cast<size_t>(std::ranges::count(processes, false, &Entry::has_ended));
}

std::vector<PastJob> jobs_of(std::span<const Entry> entries) {
  const std::vector<size_t> leaders = join(entries);
  std::vector<PastJob> jobs(entries.size(), {{}, UINT64_MAX});
  for (size_t at = 0; at < entries.size(); ++at) {
    PastJob& job = jobs[leaders[at]];
    job.processes.push_back(&entries[at]);
    job.started_ns = std::min(job.started_ns, entries[at].started_ns);
    job.seen_ns = std::max(job.seen_ns, entries[at].seen_ns);
    job.peak_bytes = std::max(job.peak_bytes, entries[at].peak_bytes);
  }
  std::erase_if(jobs, [](const PastJob& job) { return job.processes.empty(); });
  for (PastJob& job : jobs) std::ranges::sort(job.processes, {}, order_in_job);
  std::ranges::sort(jobs, std::greater(), &PastJob::seen_ns);
  return jobs;
}

}  // namespace cudaclean
