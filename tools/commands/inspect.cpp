#include "render/inspect.h"

#include <fmt/core.h>

#include <algorithm>

#include "commands/command.h"
#include "event.h"
#include "observe/symbols.h"
#include "render/text.h"

namespace cudaclean {
namespace {

class Inspect : public Command {
  void declare(Options& options) override {
    options.pid("--pid", selection_.pid, "Add this process's allocations, by stack and by thread");
    options.flag("--all", selection_.all, "Add ended processes");
    options.flag("--watch", watch_, "Show it again and again, until interrupted");
    options.time("--interval", interval_, "Time between views (default 1s)");
    options.time("--stuck-after", stuck_after_, "When an exit counts as stuck (default 10s)");
    options.flag("--ledgers-only", ledgers_only_,
                 "Do not look for holders or ask NVML, which is quicker");
    options.flag("--json", json_, "Write JSON");
  }

  int run() override {
    int status = show();
    while (watch_ && std::fflush(stdout) == 0) {
      sleep_for(interval_.value_or(std::chrono::seconds(1)));
      status = show();
    }
    return status;
  }

  int show() {
    Snapshot snapshot = observe({.ask_nvml = !ledgers_only_, .scan_holders = !ledgers_only_});
    const Diagnosis diagnosis =
        diagnose(snapshot, {stuck_after_.value_or(Thresholds().stuck_after)});
    const Inspection inspection{snapshot, diagnosis, selection_,
                                select_processes(snapshot, diagnosis, selection_)};
    for (Process& process : snapshot.processes) {
      if (selection_.pid && std::ranges::count(inspection.processes, &process) > 0) {
        symbols_.resolve_stacks(process);
      }
      for (const Finding& finding : diagnosis.findings) {
        if (finding.process == &process) symbols_.resolve_stack(process, finding.stack);
      }
    }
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
  bool watch_ = false;
  std::optional<std::chrono::nanoseconds> interval_;
  std::optional<std::chrono::nanoseconds> stuck_after_;
  Symbols symbols_;
};

const bool registered = register_command(
    {10, "inspect", "Show who holds GPU memory, and what is wrong", "cudaclean-inspect --pid 4211"},
    std::make_unique<Inspect>());

}  // namespace
}  // namespace cudaclean
