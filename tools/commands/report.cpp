#include "render/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "act/output_file.h"
#include "act/recall.h"
#include "act/survey.h"
#include "commands/command.h"
#include "memory/memory_findings.h"
#include "render/finding.h"
#include "render/inspect.h"
#include "render/text.h"

namespace cudaclean {
namespace {

// _exit() reads as killed too, but is how the workers of multiprocessing end on purpose.
bool had_its_chance_to_free(const Ledger& ledger) {
  return ledger.state == State::kExited ||
         (!ledger.lives() && ledger.header.ending.how == ledger::End::kImmediate);
}

// The latest to start comes first.
std::vector<std::vector<const Ledger*>> by_job(const std::set<const Ledger*>& chosen) {
  const std::vector<const Ledger*> ledgers(chosen.begin(), chosen.end());
  std::vector<Entry> entries;
  std::ranges::transform(ledgers, std::back_inserter(entries),
                         [](const Ledger* ledger) { return entry_of(*ledger); });
  std::vector<PastJob> jobs = jobs_of(entries);
  std::ranges::stable_sort(jobs, std::greater(), &PastJob::started_ns);
  std::vector<std::vector<const Ledger*>> all;
  for (const PastJob& job : jobs) {
    all.emplace_back();
    for (const Entry* entry : job.processes)
      all.back().push_back(ledgers[static_cast<size_t>(entry - entries.data())]);
  }
  return all;
}

class ReportCommand : public Command {
  void declare(Options& options) override {
    options.text("-o,--output", "FILE", output_, "Write the page to this file");
    options.pids("--pid", pids_, "Only these processes, shown together (default: every job)");
    options.flag("--json", json_, "Write the page's data to standard output");
  }

  int run() override {
    if (output_.empty() && !json_) {
      throw std::runtime_error("name a file for the page: cudaclean report -o report.html");
    }
    if (!output_.empty()) expect_writable(output_);

    Snapshot snapshot = survey();
    const std::set<const Ledger*> chosen = choose(snapshot);
    for (Ledger& ledger : snapshot.ledgers) {
      if (chosen.contains(&ledger)) add_events(ledger, snapshot.problems);
    }
    const Diagnosis diagnosis = diagnose(snapshot);
    tell_problems(snapshot.problems);

    Report report{snapshot, chosen, {}, by_job(chosen)};
    if (!pids_.empty()) report.jobs = {{chosen.begin(), chosen.end()}};
    for (const Finding& finding : diagnosis.findings) {
      if (concerns(finding, report.ledgers, diagnosis)) report.findings.push_back(finding);
    }
    Symbols symbols(Symbols::Names::kAll);  // the page can unfold any stack
    for (const Ledger* ledger : report.ledgers) {
      symbols.resolve_stacks(*ledger);
      for (Finding& finding : memory_findings(snapshot, *ledger, had_its_chance_to_free(*ledger)))
        report.findings.push_back(std::move(finding));
    }
    resolve_stacks(report.findings, symbols);

    if (!output_.empty()) write_output_file(output_, report_html(report));
    if (json_) fmt::print("{}\n", report_json(report));
    if (report.ledgers.empty()) {
      tell("there are no ledgers to report on. To get one: cudaclean run -- python train.py");
    }
    return kFine;
  }

  std::set<const Ledger*> choose(Snapshot& snapshot) const {
    // First, as a ledger from the history moves the others.
    for (const int pid : pids_) need_ledger(snapshot, pid);
    if (const auto failure = pids_.empty() ? latest_failure(snapshot) : std::nullopt)
      recall_ledger(snapshot, *failure);
    std::set<const Ledger*> chosen;
    for (const int pid : pids_) chosen.insert(&need_ledger(snapshot, pid));
    if (pids_.empty()) {
      for (const Ledger& ledger : snapshot.ledgers) chosen.insert(&ledger);
    }
    return chosen;
  }

  bool concerns(const Finding& finding, const std::set<const Ledger*>& chosen,
                const Diagnosis& diagnosis) const {
    if (pids_.empty()) return true;
    if (finding.ledger != nullptr) return chosen.contains(finding.ledger);
    return std::ranges::any_of(diagnosis.holders, [&](const Holder& holder) {
      return holder.pid() == finding.pid &&
             (chosen.contains(holder.ledger) || chosen.contains(holder.inherited_from));
    });
  }

  std::string output_;
  std::vector<int> pids_;
  bool json_ = false;
};

const bool report_registered =
    register_command({60, "report", "Write a page with memory over time and a flame graph",
                      "cudaclean report -o report.html"},
                     std::make_unique<ReportCommand>());

}  // namespace
}  // namespace cudaclean
