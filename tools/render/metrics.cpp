#include "render/metrics.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/gpu_use.h"

namespace cudaclean {
namespace {

constexpr const char* kFindingKinds[] = {"orphaned-context", "inherited-holder", "stray-context",
                                         "stuck-exiting",    "unkillable",       "cuda-after-fork"};

struct Sample {
  std::string labels;
  uint64_t value = 0;
};

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char letter : value) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter >= ' ' && letter <= '~' ? letter : '?';
  }
  return text + '"';
}

std::string gauge(std::string_view name, std::string_view help,
                  const std::vector<Sample>& samples) {
  if (samples.empty()) return {};
  std::string text =
      fmt::format("# HELP cudaclean_{0} {1}\n# TYPE cudaclean_{0} gauge\n", name, help);
  for (const auto& [labels, value] : samples) {
    text +=
        fmt::format("cudaclean_{}{} {}\n", name, labels.empty() ? "" : "{" + labels + "}", value);
  }
  return text;
}

std::string up_gauge(bool nvml, bool processes, bool ledgers) {
  return gauge("up", "Whether this source could be read.",
               {{label("source", "nvml"), nvml ? 1U : 0U},
                {label("source", "processes"), processes ? 1U : 0U},
                {label("source", "ledgers"), ledgers ? 1U : 0U}});
}

std::string labels_of(const NvmlGpu& gpu) {
  return label("gpu", std::to_string(gpu.index)) + "," + label("uuid", gpu.uuid);
}

// A figure that is unknown is left out: a zero would say that all is well.
std::string gpu_gauges(const Snapshot& snapshot, const Diagnosis& diagnosis) {
  std::vector<Sample> up;
  std::vector<Sample> total;
  std::vector<Sample> used;
  std::vector<Sample> ledger;
  std::vector<Sample> unexplained;
  std::vector<Sample> abandoned;
  for (const GpuUse& use : gpu_use(snapshot, diagnosis.holders)) {
    const std::string labels = labels_of(*use.gpu);
    up.push_back({labels, use.gpu->error == 0 ? 1U : 0U});
    if (use.gpu->error != 0) continue;
    total.push_back({labels, use.gpu->total_bytes});
    used.push_back({labels, use.gpu->used_bytes});
    ledger.push_back({labels, use.ledger_bytes});
    unexplained.push_back({labels, use.unexplained_bytes});
    if (snapshot.knows_holders()) abandoned.push_back({labels, use.abandoned_bytes});
  }
  return gauge("gpu_up", "Whether NVML could read this GPU.", up) +
         gauge("gpu_capacity_bytes", "The GPU's memory.", total) +
         gauge("gpu_used_bytes", "Memory in use, by NVML.", used) +
         gauge("gpu_ledger_bytes", "Memory in use that ledgers account for.", ledger) +
         gauge("gpu_unexplained_bytes", "Memory in use that is in no ledger.", unexplained) +
         gauge("gpu_abandoned_bytes", "Memory that ending the abandoned holders would free.",
               abandoned);
}

std::string process_gauges(const Snapshot& snapshot, const Diagnosis& diagnosis) {
  if (snapshot.tasks.empty()) return {};
  std::vector<Sample> holders;
  for (const Verdict verdict :
       {Verdict::kInUse, Verdict::kAbandoned, Verdict::kProtected, Verdict::kUnsure}) {
    const auto count = std::ranges::count(diagnosis.holders, verdict, &Holder::verdict);
    holders.push_back({label("verdict", name_of(verdict)), static_cast<uint64_t>(count)});
  }
  std::vector<Sample> findings;
  for (const char* kind : kFindingKinds) {
    const auto count = std::ranges::count(diagnosis.findings, kind, &Finding::kind);
    findings.push_back({label("kind", kind), static_cast<uint64_t>(count)});
  }
  return gauge("holders", "Processes that have a GPU's device files.", holders) +
         gauge("findings", "Findings of cudaclean inspect.", findings) +
         gauge("hidden_processes", "Processes that could not be looked into.",
               {{"", snapshot.hidden_tasks()}});
}

}  // namespace

std::string render_metrics(const Snapshot& snapshot, const Diagnosis& diagnosis) {
  const bool ledgers_read = std::ranges::all_of(snapshot.problems, [](const Problem& problem) {
    return problem.file.empty() || problem.file == "/proc";
  });
  return up_gauge(snapshot.nvml.fine(), snapshot.knows_holders(), ledgers_read) +
         gpu_gauges(snapshot, diagnosis) + process_gauges(snapshot, diagnosis);
}

std::string render_blind_metrics() { return up_gauge(false, false, false); }

}  // namespace cudaclean
