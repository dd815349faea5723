#include "render/inspect.h"

#include <fmt/core.h>

#include <algorithm>

#include "commands/command.h"
#include "observe/symbols.h"
#include "render/text.h"

namespace cudaclean {
namespace {

class Inspect : public Command {
  void declare(Options& options) override {
    options.pid("--pid", selection_.pid, "Add this process's allocations, by stack and by thread");
    options.flag("--all", selection_.all, "Add ended processes");
    options.flag("--json", json_, "Write JSON");
  }

  int run() override {
    Snapshot snapshot = observe();
    const Diagnosis diagnosis = diagnose(snapshot);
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
      fmt::print("{}", render_text(inspection));
    }
    for (const Problem& problem : snapshot.problems) {
      tell(problem.file.empty() ? problem.message : problem.file + ": " + problem.message);
    }
    if (selection_.pid && inspection.processes.empty()) {
      tell(
          fmt::format("pid {} has no ledger. A job gets one when it uses CUDA with "
                      "LD_PRELOAD=libcudaclean.so",
                      *selection_.pid));
    }
    return kFine;
  }

  Selection selection_;
  bool json_ = false;
  Symbols symbols_;
};

const bool registered = register_command(
    {10, "inspect", "Show who holds GPU memory, and what is wrong", "cudaclean-inspect --pid 4211"},
    std::make_unique<Inspect>());

}  // namespace
}  // namespace cudaclean
