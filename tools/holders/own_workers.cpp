#include "holders/own_workers.h"

#include "holders/job_members.h"

namespace cudaclean {
namespace {

// 0 unless it is a rank or a pool's worker, and that launcher lives. A shell's children are no job.
int launcher_of(const Snapshot& snapshot, const Ledger& ledger) {
  const ledger::Launcher& launcher = ledger.header.launcher;
  const Process* process = snapshot.process(launcher.pid);
  const bool is_worker = is_rank_or_pools_worker(launcher.role);
  return is_worker && process != nullptr && process->stat.start_ticks == launcher.start_ticks
             ? launcher.pid
             : 0;
}

}  // namespace

std::vector<Row> own_workers(const Snapshot& snapshot, const Ledger& ledger, const GpuRows& gpu) {
  const std::string_view job = ledger.header.job;
  const int launcher = launcher_of(snapshot, ledger);
  const int root = launcher != 0 ? launcher : ledger.pid;
  std::vector<Row> rows = gpu.rows;
  std::erase_if(rows, [&](const Row& row) {
    if (row.process == nullptr || row.pid == ledger.pid || row.bytes.value_or(0) == 0) return true;
    const bool has_tag = !job.empty() && row.ledger != nullptr &&
                         row.ledger->file_owner == ledger.file_owner &&
                         job == row.ledger->header.job;
    return !has_tag && row.pid != root && !descends_from(snapshot.processes, row.process, root);
  });
  return rows;
}

}  // namespace cudaclean
