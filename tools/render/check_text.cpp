#include <fmt/core.h>

#include <algorithm>

#include "holders/diagnosis.h"
#include "render/check.h"
#include "render/finding.h"
#include "render/roles.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

std::string headline(const CheckRun& run) {
  const size_t warnings = run.report.warnings.size();
  switch (run.result()) {
    case CheckRun::Result::kPassed:
      return warnings == 0
                 ? styled(Style::kGood, "passed")
                 : styled(Style::kWarning, "passed, with " + counted(warnings, "warning"));
    case CheckRun::Result::kFailed:
      return styled(Style::kBad, "failed, with " + counted(run.report.findings.size(), "finding"));
    case CheckRun::Result::kCouldNotTell: return styled(Style::kWarning, "could not tell");
    case CheckRun::Result::kCommandFailed: break;
  }
  return styled(Style::kBad, fmt::format("the command failed with status {}", run.command_status));
}

// Of the process with the highest peak.
std::string render_largest_use(const CheckReport& report) {
  const auto largest = std::ranges::max_element(
      report.uses, {}, [](const auto& one) { return one.second.at_peak.total(); });
  if (largest == report.uses.end() || !largest->second.at_peak.are_known()) return {};
  const auto& [ledger, use] = *largest;
  return fmt::format(
      "At the peak{}: {}\n{}", report.uses.size() > 1 ? fmt::format(" of pid {}", ledger->pid) : "",
      roles_in_words(use.at_peak), report.findings.empty() ? render_step_room(use.step, 0) : "");
}

}  // namespace

void explain_gaps(CheckRun& run) {
  for (const int pid : run.report.incomplete) {
    run.blind.push_back(fmt::format(
        "the ledger of pid {} is incomplete: its folder or the host's memory was full, or it has "
        "more distinct stacks than a ledger holds. Make room, or set CUDACLEAN_DIR",
        pid));
  }
  for (const PoolRow* pool : run.report.unseen_pools) {
    if (run.report.tensors_were_off) {
      run.notes.push_back(fmt::format(
          "{}'s pool was judged as a whole, so a leak that fits inside it was not seen.",
          pool->name));
    } else {
      run.blind.push_back(
          fmt::format("the tensors in {}'s pool were not seen. {}. To judge only the driver's "
                      "memory, set CUDACLEAN_TENSORS=off",
                      pool->name, pool->to_see_blocks));
    }
  }
}

std::string check_text(const CheckRun& run) {
  const CheckReport& report = run.report;
  std::string text;
  for (const auto* findings : {&report.findings, &report.warnings}) {
    for (const Finding& finding : *findings) {
      if (is_told_by_failure(finding, *findings)) continue;
      const bool warns = finding.is_warning();
      text += render_finding(run.snapshot, finding, warns ? "warning" : finding.kind(),
                             warns ? Style::kWarning : Style::kBad, 0, run.frames) +
              '\n';
    }
  }
  if (std::ranges::count(report.findings, "growth", &Finding::kind) > 0)
    text += "If that growth is meant, see --min-growth, --warm-up and --suppressions.\n";
  text += render_largest_use(report);
  for (const std::string& note : run.notes) text += note + "\n";
  for (const Suppression& unused : report.unused_suppressions) {
    text +=
        printable(fmt::format("unused suppression at {}: leak:{}", unused.place, unused.pattern)) +
        "\n";
  }
  text +=
      fmt::format("cudaclean check: {}. {}, peak {}", headline(run),
                  counted(run.snapshot.ledgers.size(), "process"), format_size(report.peak.bytes));
  for (const PoolRow* pool : report.unseen_pools)
    text += fmt::format(", could not see inside {}'s pool", pool->name);
  if (report.tensor_bytes > 0)
    text += fmt::format(", {} in live tensors", format_size(report.tensor_bytes));
  if (report.cached_bytes > 0)
    text += fmt::format(", {} left in framework caches", format_size(report.cached_bytes));
  if (report.pinned_bytes >= 1U << 20)  // every copy to a GPU pins a little
    text += fmt::format(", {} of pinned host memory", format_size(report.pinned_bytes));
  if (!report.suppressed.empty()) text += fmt::format(", {} suppressed", report.suppressed.size());
  if (!report.known.empty()) text += fmt::format(", {} within the baseline", report.known.size());
  return text + ".\n";
}

}  // namespace cudaclean
