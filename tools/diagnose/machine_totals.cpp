#include "diagnose/machine_totals.h"

#include <algorithm>

#include "diagnose/memory_findings.h"
#include "diagnose/shortage.h"

namespace cudaclean {

MachineTotals totals_of(const Snapshot& snapshot) {
  MachineTotals totals{diagnose(snapshot), {}};
  std::vector<const Process*> living;
  for (const Process& process : snapshot.processes) {
    if (!process.lives()) continue;
    living.push_back(&process);
    if (std::ranges::count(memory_findings(snapshot, process), "growth", &Finding::kind) > 0)
      ++totals.growing;
  }
  totals.overview = overview_of(snapshot, totals.diagnosis.holders, living);
  return totals;
}

IdleTimes idle_times_in(const Snapshot& snapshot, const Overview& overview) {
  IdleTimes times;
  for (const GpuRows& gpu : overview.gpus) {
    for (const Row& row : gpu.rows) {
      if (!row.is_idle()) continue;
      const auto idle_for = row.idle_for.value_or(std::chrono::nanoseconds(0));
      times[{row.pid, row.task->stat.start_ticks, gpu.gpu.index}] =
          snapshot.now_ns - static_cast<uint64_t>(idle_for.count());
    }
  }
  return times;
}

std::vector<uint64_t> out_of_memory_times(const Snapshot& snapshot) {
  std::vector<uint64_t> times;
  for (const Process& process : snapshot.processes) {
    if (!process.shortage || !has_open_shortage(process)) continue;
    const ledger::Header& header = process.header;
    const uint64_t time = header.created_unix_ns + (process.shortage->time_ns - header.created_ns);
    if (time <= snapshot.now_unix_ns) times.push_back(time);  // a ledger can claim any time
  }
  return times;
}

}  // namespace cudaclean
