#include "render/diff.h"

#include <fmt/core.h>
#include <unistd.h>

#include <charconv>

#include "act/recall.h"
#include "check/baseline.h"
#include "check/peak_change.h"
#include "check/stored_peak.h"
#include "commands/command.h"
#include "commands/source_text.h"
#include "observe/user_file.h"

namespace cudaclean {
namespace {

struct NamedPeak {
  std::string name;
  Peak peak;
};

std::optional<int> as_pid(std::string_view word) {
  int pid = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), pid);
  const bool is_pid = error == std::errc() && end == word.data() + word.size() && pid > 0;
  return is_pid ? std::optional(pid) : std::nullopt;
}

// FILE, or FILE:PID for one process of a report.
Peak peak_in_file(std::string path) {
  std::optional<int> pid;
  if (const size_t colon = path.rfind(':');
      colon != std::string::npos && access(path.c_str(), F_OK) != 0) {
    pid = as_pid(std::string_view(path).substr(colon + 1));
    if (pid) path.resize(colon);
  }
  return parse_peak(read_user_file(path, kMostBaselineBytes), path, pid);
}

class Diff : public Command {
  void declare(Options& options) override {
    options.text("A", "FILE", before_,
                 "The earlier run: a PID, a report from check --json-out, or a baseline");
    options.text("B", "FILE", after_, "The later run. FILE:PID is one process of a report");
    options.flag("--all", all_, "Show every line that changed, with all of its parts");
    options.flag("--json", json_, "Write JSON");
  }

  int run() override {
    constexpr size_t kMostLines = 15;
    if (before_.empty() || after_.empty()) {
      throw std::runtime_error(
          "name two runs, each by its PID or its report: cudaclean diff main.json branch.json");
    }
    NamedPeak before = read(before_);
    NamedPeak after = read(after_);
    const RunNames names{before.name, after.name};
    const PeakChange change = compare_peaks(std::move(before.peak), std::move(after.peak));
    fmt::print("{}", json_ ? diff_json(change, names)
                           : diff_text(change, names, all_ ? SIZE_MAX : kMostLines));
    return kFine;
  }

  NamedPeak read(const std::string& word) {
    const std::optional<int> pid = as_pid(word);
    if (!pid) return {word, peak_in_file(word)};
    const Ledger& ledger = ledger_by_pid(*pid);
    Symbols symbols(Symbols::Names::kNeeded);
    symbols.resolve_stacks(ledger);
    return {fmt::format("pid {}", *pid), peak_of(Profile(ledger), source_text_by(symbols))};
  }

  const Ledger& ledger_by_pid(int pid) {
    if (!snapshot_) snapshot_ = observe({.ask_nvml = false, .scan_holders = false});
    try {
      return need_ledger(*snapshot_, pid);
    } catch (const std::runtime_error&) {
      if (access(std::to_string(pid).c_str(), F_OK) != 0) throw;
      throw std::runtime_error(
          fmt::format("pid {0} has no ledger. For the file of that name, write ./{0}", pid));
    }
  }

  std::optional<Snapshot> snapshot_;
  std::string before_;
  std::string after_;
  bool all_ = false;
  bool json_ = false;
};

const bool diff_registered =
    register_command({55, "diff", "Show what changed at the peak between two runs or ranks",
                      "cudaclean diff main.json branch.json"},
                     std::make_unique<Diff>());

}  // namespace
}  // namespace cudaclean
