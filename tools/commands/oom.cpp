#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "commands/command.h"
#include "identity.h"
#include "observe/symbols.h"
#include "render/out_of_memory.h"

namespace cudaclean {
namespace {

class Oom : public Command {
  void declare(Options& options) override {
    options.pid("--pid", pid_, "The process that ran out of memory");
    options.flag("--first", first_, "Its first failure, not its latest");
  }

  static Process& find_process(Snapshot& snapshot, int pid) {
    Process* latest = nullptr;
    for (Process& process : snapshot.processes) {
      if (process.pid == pid && (latest == nullptr || latest->foreign_pid || !process.foreign_pid))
        latest = &process;
    }
    if (latest == nullptr || latest->header.out_of_memory.count == 0) {
      throw std::runtime_error(fmt::format("no ledger shows pid {} running out of memory", pid));
    }
    return *latest;
  }

  // The shim waits only so long, so what needs no NVML and no scan is written first.
  int run() override {
    if (!pid_) throw std::runtime_error("--pid is required. See cudaclean oom --help");
    const int pid = *pid_;
    Snapshot ledgers = observe({.ask_nvml = false, .scan_holders = false});
    Process& process = find_process(ledgers, pid);
    const ledger::Failure failure =
        first_ ? process.header.out_of_memory.first : process.latest_failures().back();
    Symbols symbols;
    symbols.resolve_stack(process, failure.stack);
    for (const ledger::Site* site : largest_sites(process, failure.gpu))
      symbols.resolve_stack(process, site->stack);
    fmt::print("{}", render_own_share(process, failure));
    std::fflush(stdout);

    Snapshot snapshot = observe();
    std::erase_if(snapshot.tasks, [](const auto& entry) {
      return entry.second.name == kGoBetweenName && !entry.second.listed_by_nvml;
    });
    fmt::print("{}", render_other_holders(snapshot, judge_holders(snapshot), pid,
                                          process.gpu_uuid(failure.gpu)));
    return kFine;
  }

  std::optional<int> pid_;
  bool first_ = false;
};

const bool registered =
    register_command({45, "oom", "Show who holds the GPU on which a process ran out of memory",
                      "cudaclean oom --pid 4211"},
                     std::make_unique<Oom>());

}  // namespace
}  // namespace cudaclean
