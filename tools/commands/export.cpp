#include "render/export.h"

#include <fmt/core.h>

#include "act/output_file.h"
#include "act/recall.h"
#include "commands/command.h"
#include "holders/diagnosis.h"
#include "observe/symbols.h"
#include "render/history.h"
#include "render/inspect.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

std::string why_no_events(const Ledger& ledger) {
  if (ledger.has(ledger::kTensorsOff)) return "it ran with CUDACLEAN_TENSORS=off";
  if (!ledger.tensors) return "it made no tensor that cudaclean could see";
  return "its ledgers' folder was short of room, or an earlier release wrote its tensor file";
}

class Export : public Command {
  void declare(Options& options) override {
    options.pid("--pid", pid_, "The process (default: your latest to run out of memory)");
    options.text("--format", "pytorch|pprof", format_,
                 "The latest events for PyTorch's memory viewer (default), or a heap profile");
    options.text("-o,--output", "FILE", output_, "Write to this file");
  }

  void write_events(Ledger& ledger, std::vector<Problem>& problems) const {
    add_events(ledger, problems);
    tell_problems(problems);
    const Timeline timeline = timeline_of(Profile(ledger));
    if (timeline.events.empty()) {
      throw std::runtime_error(
          fmt::format("pid {} has no events: {}. For the sums of its lines, use --format pprof",
                      ledger.pid, why_no_events(ledger)));
    }
    write_output_file(output_, pytorch_snapshot(ledger, timeline));
    tell(fmt::format("wrote {} {} of pid {}, from {} to {}",
                     timeline.earlier_events > 0 ? "the last" : "all",
                     counted(timeline.events.size(), "event"), ledger.pid,
                     clock_time(ledger.unix_ns(timeline.events.front().time_ns)),
                     clock_time(ledger.unix_ns(timeline.events.back().time_ns))));
  }

  int run() override {
    const std::string format = normalized(format_);
    if (format != "pytorch" && format != "pprof")
      throw std::runtime_error(fmt::format("--format: \"{}\" is not pytorch or pprof", format_));
    if (output_.empty())
      throw std::runtime_error("name a file to write: cudaclean export -o snapshot.pickle");
    expect_writable(output_);
    Snapshot snapshot = observe({.ask_nvml = false, .scan_holders = false});
    Ledger& ledger = need_ledger(snapshot, pid_);
    if (format == "pytorch") {
      write_events(ledger, snapshot.problems);
      return kFine;
    }
    tell_problems(snapshot.problems);
    Symbols(Symbols::Names::kAll).resolve_stacks(ledger);
    write_output_file(output_, pprof_profile(Profile(ledger)));
    return kFine;
  }

  std::optional<int> pid_;
  std::string format_ = "pytorch";
  std::string output_;
};

const bool export_registered =
    register_command({62, "export", "Write a process's memory for PyTorch's viewer, or for pprof",
                      "cudaclean export --pid 4211 --format pytorch -o snapshot.pickle"},
                     std::make_unique<Export>());

}  // namespace
}  // namespace cudaclean
