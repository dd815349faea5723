#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "render/finding.h"
#include "render/holders.h"
#include "render/inspect.h"
#include "render/text.h"

namespace cudaclean {
namespace {

std::string render_findings(const Inspection& inspection) {
  std::string text;
  for (const Finding& finding : inspection.diagnosis.findings) {
    if (inspection.selection.pid && finding.pid != *inspection.selection.pid) continue;
    // One line a worker would bury the rest, and the table has the same.
    if (finding.as<InheritedHolder>() != nullptr && !inspection.selection.pid) continue;
    if (is_told_by_failure(finding, inspection.diagnosis.findings)) continue;
    text += render_finding(inspection.snapshot, finding, finding.kind(), Style::kWarning, 2,
                           inspection.frames);
  }
  return text.empty() ? "" : "\n" + styled(Style::kBold, "Findings") + "\n" + text;
}

std::string render_verdicts(const Inspection& inspection) {
  std::vector<const Holder*> holders = inspection.view.holders;
  std::erase_if(holders, [&](const Holder* holder) { return !is_asked_for(*holder, inspection); });
  return holders.empty()
             ? ""
             : "\n" + styled(Style::kBold, "Why this verdict") + render_evidence(holders);
}

std::string render_left_out(const Inspection& inspection) {
  std::vector<std::string> parts;
  const auto bare = std::ranges::count_if(
      inspection.view.overview.without_memory,
      [&](const Row& row) { return !is_shown_without_memory(row, inspection); });
  if (bare > 0) parts.push_back(counted(bare, "process") + " with no memory");
  if (const size_t ended = inspection.view.ended_left_out)
    parts.push_back(counted(ended, "ended process"));
  if (parts.empty()) return {};
  return styled(Style::kDim, fmt::format("{} not shown; add --all.", fmt::join(parts, " and "))) +
         "\n";
}

}  // namespace

std::string render_hidden(const Snapshot& snapshot) {
  // Where /proc hides them, their number is unknown, and a problem says so.
  if (snapshot.hidden_processes() == 0 || snapshot.proc_hides) return {};
  return styled(Style::kDim,
                fmt::format("Was not allowed to look into {} of {} processes; that takes {}.",
                            snapshot.hidden_processes(), snapshot.processes.size(),
                            geteuid() == 0 ? "CAP_SYS_PTRACE" : "root")) +
         "\n";
}

std::string text_of(const Problem& problem) {
  return problem.file.empty() ? problem.message : problem.file + ": " + problem.message;
}

void tell_problems(const std::vector<Problem>& problems) {
  for (const Problem& problem : problems) tell(text_of(problem));
}

std::string render_text(const Inspection& inspection) {
  std::string text = render_overview(inspection);
  if (inspection.selection.pid) {
    for (const Ledger* ledger : inspection.view.ledgers)
      text += "\n" + render_details(inspection, *ledger);
    return text + render_verdicts(inspection) + render_findings(inspection);
  }
  if (text.empty()) text = "No process that can be seen holds a GPU.\n";
  return text + render_findings(inspection) + render_left_out(inspection) +
         render_hidden(inspection.snapshot);
}

}  // namespace cudaclean
