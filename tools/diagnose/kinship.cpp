#include "diagnose/kinship.h"

namespace cudaclean {
namespace {

constexpr int kMostGenerations = 64;  // a snapshot is not atomic, so parents could form a loop

}  // namespace

// Forks share their stack's address, which the kernel picks at random on each exec.
bool is_fork_of(const Task& child, const Task* parent) {
  return parent != nullptr && child.stat.forked_without_exec() &&
         parent->stat.stack_start == child.stat.stack_start;
}

const Task& eldest_heir(const Snapshot& snapshot, const Task& task) {
  const Task* eldest = &task;
  for (int generation = 0; generation < kMostGenerations && !snapshot.has_own_context(*eldest);
       ++generation) {
    const Task* parent = snapshot.task(eldest->stat.parent);
    if (!is_fork_of(*eldest, parent) || !parent->holds()) break;
    eldest = parent;
  }
  return *eldest;
}

const Process* ended_origin(const Snapshot& snapshot, const Task& task) {
  constexpr uint64_t kTickNs = 10'000'000;
  constexpr uint64_t kSignOfLifeNs = 2'000'000'000;
  const Process* origin = nullptr;
  for (const Process& process : snapshot.processes) {
    const ledger::Header& header = process.header;
    if (!process.lives() && process.file_owner == task.uid && header.gpu_count > 0 &&
        snapshot.boot_id == header.owner.boot_id &&
        header.owner.stack_start == task.stat.stack_start &&
        header.created_ns <= task.start_ns() + kTickNs &&
        task.start_ns() <= header.ending.seen_ns + kSignOfLifeNs) {
      origin = &process;
    }
  }
  return origin;
}

bool has_an_importer(const Snapshot& snapshot, const Process& exporter) {
  std::set<uint64_t> shares;
  for (const ledger::Allocation& allocation : exporter.allocations) {
    if (allocation.share != 0) shares.insert(allocation.share);
  }
  return !shares.empty() && std::ranges::any_of(snapshot.processes, [&](const Process& other) {
    return other.lives() && std::ranges::any_of(other.allocations, [&](const auto& allocation) {
             return shares.contains(allocation.share);
           });
  });
}

}  // namespace cudaclean
