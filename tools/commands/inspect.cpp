#include "render/inspect.h"

#include <fmt/core.h>

#include "commands/command.h"
#include "diagnose/memory_findings.h"
#include "event.h"
#include "observe/symbols.h"
#include "render/text.h"

namespace cudaclean {
namespace {

class Inspect : public Command {
  void declare(Options& options) override {
    options.pid("--pid", selection_.pid, "Add this process's tensors and allocations, by line");
    options.flag("--all", selection_.all, "Add ended processes");
    options.flag("--watch", watch_, "Show it again and again, until interrupted");
    options.time("--interval", interval_, "Time between views (default 1s)");
    options.time("--stuck-after", stuck_after_, "When an exit counts as stuck (default 10s)");
    options.flag("--ledgers-only", ledgers_only_,
                 "Do not look for holders or ask NVML, which is quicker");
    options.flag("--native", native_, "Show every frame, C++ and frameworks' too");
    options.flag("--json", json_, "Write JSON");
  }

  int run() override {
    Symbols symbols(native_ || json_ ? Symbols::Names::kAll : Symbols::Names::kNeeded);
    int status = show(symbols);
    while (watch_ && std::fflush(stdout) == 0) {
      sleep_for(interval_.value_or(std::chrono::seconds(1)));
      status = show(symbols);
    }
    return status;
  }

  int show(Symbols& symbols) {
    Snapshot snapshot = observe({.ask_nvml = !ledgers_only_, .scan_holders = !ledgers_only_});
    Diagnosis diagnosis = diagnose(snapshot, {stuck_after_.value_or(Thresholds().stuck_after)});
    const std::vector<const Process*> chosen = select_processes(snapshot, diagnosis, selection_);
    for (const Process* process : chosen) {
      if (selection_.pid) symbols.resolve_stacks(*process);
      for (Finding& finding : memory_findings(snapshot, *process))
        diagnosis.findings.push_back(std::move(finding));
    }
    for (const Finding& finding : diagnosis.findings) {
      if (finding.stack != 0) symbols.shown(*finding.process, finding.stack);
    }
    const Inspection inspection{snapshot,
                                diagnosis,
                                selection_,
                                chosen,
                                std::bind_front(&Symbols::shown, &symbols),
                                native_ ? Frames::kAll : Frames::kFolded};
    if (json_) {
      write_json(inspection, stdout);
    } else {
      fmt::print("{}", watch_ ? as_screen(render_text(inspection)) : render_text(inspection));
    }
    tell_problems(snapshot.problems);
    if (selection_.pid && inspection.processes.empty()) {
      tell(
          fmt::format("pid {} has no ledger. A job gets one when it uses CUDA with "
                      "LD_PRELOAD=libcudaclean.so",
                      *selection_.pid));
    }
    return snapshot.tasks.empty() && snapshot.processes.empty() && !snapshot.problems.empty()
               ? kCouldNotTell
               : kFine;
  }

  Selection selection_;
  bool json_ = false;
  bool ledgers_only_ = false;
  bool native_ = false;
  bool watch_ = false;
  std::optional<std::chrono::nanoseconds> interval_;
  std::optional<std::chrono::nanoseconds> stuck_after_;
};

const bool registered = register_command(
    {10, "inspect", "Show who holds GPU memory, and what is wrong", "cudaclean-inspect --pid 4211"},
    std::make_unique<Inspect>());

}  // namespace
}  // namespace cudaclean
