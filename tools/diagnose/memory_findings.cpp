#include "diagnose/memory_findings.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/shortage.h"
#include "diagnose/tensor_growth.h"

namespace cudaclean {
namespace {

// How much more its tensors may take at their peak.
uint64_t room_to_grow(const Snapshot& snapshot, const Process& process, const Tensors& tensors,
                      uint8_t gpu) {
  uint64_t capacity = process.gpus[gpu].total_bytes;
  for (const NvmlGpu& seen : snapshot.nvml.gpus) {
    if (seen.uuid == process.gpu_uuid(gpu) && seen.knows_memory())
      capacity = seen.free_bytes + tensors.pools.reserved_bytes[gpu];
  }
  return capacity - std::min(capacity, tensors.gpus[gpu].peak_bytes);
}

void add_forecast(const Snapshot& snapshot, const Process& process, const Tensors& tensors,
                  std::span<const Pile> piles, Finding& finding) {
  double rate = 0;
  for (const Pile& pile : piles) {
    if (pile.site->gpu == finding.gpu && snapshot.now_ns < pile.quiet_ns)
      rate += pile.bytes_per_second;
  }
  if (rate <= 0) return;
  const double seconds =
      static_cast<double>(room_to_grow(snapshot, process, tensors, finding.gpu)) / rate;
  finding.seconds_to_full = seconds;
  constexpr double kYear = 365 * 86400;
  finding.message += fmt::format(
      ". At this rate cuda:{} is full in {}", finding.gpu,
      seconds > kYear ? "more than a year"
                      : format_time(std::chrono::nanoseconds(static_cast<int64_t>(seconds * 1e9))));
}

}  // namespace

void drop_growth_beside(const Finding& out_of_memory, std::vector<Finding>& growth) {
  if (out_of_memory.cause == "leak") return;
  std::erase_if(growth, [](const Finding& finding) {
    return finding.bytes < finding.process->gpus[finding.gpu].total_bytes / 10;
  });
}

std::vector<Finding> memory_findings(const Snapshot& snapshot, const Process& process) {
  Routes routes(process);
  const std::vector<Pile> piles = find_piles(process, routes);
  std::vector<Finding> findings =
      growth_findings(process, routes, piles, process.lives() ? "is rising" : kRoseToTheEnd);
  if (process.state == State::kRunning && process.tensors) {
    for (Finding& finding : findings)
      add_forecast(snapshot, process, *process.tensors, piles, finding);
  }
  if (const auto shortage = out_of_memory_finding(process, routes)) {
    drop_growth_beside(*shortage, findings);
    findings.push_back(*shortage);
  }
  return findings;
}

}  // namespace cudaclean
