#include "render/inspect.h"

#include <fmt/core.h>

#include "act/ask_for_keepers.h"
#include "act/live_screen.h"
#include "act/survey.h"
#include "commands/command.h"
#include "event.h"
#include "files.h"
#include "memory/memory_findings.h"
#include "render/finding.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

std::vector<std::string> split_at_commas(const std::vector<std::string>& lists) {
  std::vector<std::string> words;
  for (std::string_view rest : lists) {
    do {
      words.emplace_back(trimmed(take_until(rest, ',')));
    } while (!rest.empty());
  }
  return words;
}

class Inspect : public Command {
  void declare(Options& options) override {
    options.pid("--pid", selection_.pid, "Add this process's tensors and allocations, by line");
    options.flag("--keepers", keepers_,
                 "With --pid: ask that job which variables keep its tensors");
    options.texts("--user", "USER", users_, "Only the processes of these users");
    options.texts("--gpu", "G", gpus_, "Only these GPUs: indices or UUIDs, as in 0,1");
    options.flag("--all", selection_.all, "Add ended processes, and those with no memory");
    options.flag("--watch", watch_, "Show it again and again, until q is pressed");
    options.time("--interval", interval_, "Time between views (default 1s)");
    options.time("--stuck-after", stuck_after_, "When an exit counts as stuck (default 10s)");
    options.flag("--ledgers-only", ledgers_only_,
                 "Do not look for holders or ask NVML, which is quicker");
    options.flag("--native", native_, "Show every frame, C++ and frameworks' too");
    options.flag("--json", json_, "Write JSON");
  }

  int run() override {
    if (keepers_ && (!selection_.pid || watch_))
      throw std::runtime_error("--keepers needs --pid, and asks once, so it takes no --watch");
    if (keepers_ && selection_.pid)
      no_keepers_ =
          ask_for_keepers(*selection_.pid, {.ask_nvml = false, .scan_holders = !ledgers_only_});
    Symbols symbols(native_ || json_ ? Symbols::Names::kAll : Symbols::Names::kNeeded);
    const std::chrono::nanoseconds interval = interval_.value_or(std::chrono::seconds(1));
    if (watch_ && !json_ && isatty(STDOUT_FILENO) != 0) {
      show_live(interval, [&] { return live_view(symbols); });
      return kFine;
    }
    int status = print(symbols);
    while (watch_ && std::fflush(stdout) == 0) {
      sleep_for(interval);
      status = print(symbols);
    }
    return status;
  }

  Scope scope() const { return {.ask_nvml = !ledgers_only_, .scan_holders = !ledgers_only_}; }

  // Nothing while NVML is slow to start. The question then stays open for the next call.
  std::optional<Snapshot> survey_unless_slow() {
    if (ledgers_only_) return survey(scope());
    const bool is_new = !question_;
    if (is_new) question_ = std::make_unique<NvmlQuestion>(nvml_timeout(), true);
    if (!question_->wait(is_new ? kNvmlsMoment : std::chrono::seconds(0)) &&
        !question_->has_started())
      return std::nullopt;
    return finish_survey();
  }

  Snapshot finish_survey() { return survey(scope(), std::exchange(question_, nullptr)->answer()); }

  // What --gpu names may be known only to NVML.
  std::string view_without_nvml(Symbols& symbols) {
    return gpus_.empty() ? view_as_text(survey(scope(), Nvml()), symbols) : "";
  }

  std::string view_as_text(const Snapshot& snapshot, Symbols& symbols) {
    std::string text = render_text(inspection_of(snapshot, symbols));
    for (const std::string& note : notes_on(snapshot))
      text += paragraph(Style::kWarning, "cudaclean:", note);
    return text;
  }

  // Between slow answers the last whole view stays, so that the GPUs do not come and go.
  std::string live_view(Symbols& symbols) {
    if (const auto snapshot = survey_unless_slow())
      return last_view_ = view_as_text(*snapshot, symbols);
    return (last_view_.empty() ? view_without_nvml(symbols) : last_view_) +
           paragraph(Style::kWarning, "cudaclean:", kNvmlIsStarting);
  }

  int print(Symbols& symbols) {
    std::optional<Snapshot> snapshot = survey_unless_slow();
    // Standard output gets one view, the whole one.
    if (!snapshot && !std::exchange(told_of_nvml_, true)) {
      if (!json_) fmt::print(stderr, "{}", view_without_nvml(symbols));
      tell(kNvmlIsStarting);
    }
    if (!snapshot) snapshot = finish_survey();
    const Inspection inspection = inspection_of(*snapshot, symbols);
    if (json_) {
      write_json(inspection, stdout);
    } else {
      fmt::print("{}{}", render_text(inspection), watch_ ? "\n" : "");
    }
    std::ranges::for_each(notes_on(*snapshot), tell);
    const bool saw_nothing = snapshot->processes.empty() && snapshot->ledgers.empty();
    return (saw_nothing && !snapshot->problems.empty()) || !no_keepers_.empty() ? kCouldNotTell
                                                                                : kFine;
  }

  Inspection inspection_of(const Snapshot& snapshot, Symbols& symbols) const {
    Inspection inspection{snapshot, selection_, symbols, native_ ? Frames::kAll : Frames::kFolded,
                          diagnose(snapshot, {stuck_after_.value_or(Thresholds().stuck_after)})};
    inspection.view = view_of(snapshot, inspection.diagnosis, selection_, filter_for(snapshot));
    inspection.has_searched = keepers_ && no_keepers_.empty();
    std::vector<Finding>& findings = inspection.diagnosis.findings;
    if (!users_.empty() || !gpus_.empty())
      std::erase_if(findings,
                    [&](const Finding& finding) { return !concerns(finding, inspection.view); });
    for (const Ledger* ledger : inspection.view.ledgers) {
      if (selection_.pid) symbols.resolve_stacks(*ledger);
      std::ranges::move(memory_findings(snapshot, *ledger), std::back_inserter(findings));
    }
    resolve_stacks(findings, symbols);
    return inspection;
  }

  std::vector<std::string> notes_on(const Snapshot& snapshot) const {
    std::vector<std::string> notes;
    std::ranges::transform(snapshot.problems, std::back_inserter(notes), text_of);
    if (selection_.pid && ledgers_of_pid(snapshot, *selection_.pid).empty()) {
      notes.push_back(fmt::format(
          "pid {} has no ledger. A job gets one when it uses CUDA with LD_PRELOAD=libcudaclean.so",
          *selection_.pid));
    }
    if (selection_.pid && !no_keepers_.empty())
      notes.push_back(
          fmt::format("pid {} was not searched for keepers: {}", *selection_.pid, no_keepers_));
    return notes;
  }

  Filter filter_for(const Snapshot& snapshot) const {
    Filter filter;
    for (const std::string& word : split_at_commas(users_))
      filter.users.push_back(user_name(user_id(word)));
    for (const std::string& word : split_at_commas(gpus_))
      filter.gpus.push_back(find_gpu(snapshot, word));
    return filter;
  }

  Selection selection_;
  std::vector<std::string> users_;
  std::vector<std::string> gpus_;
  bool json_ = false;
  bool keepers_ = false;
  std::string no_keepers_;  // why the job was not searched
  bool ledgers_only_ = false;
  bool native_ = false;
  bool watch_ = false;
  std::optional<std::chrono::nanoseconds> interval_;
  std::optional<std::chrono::nanoseconds> stuck_after_;
  std::unique_ptr<NvmlQuestion> question_;
  std::string last_view_;
  bool told_of_nvml_ = false;
};

const bool inspect_registered = register_command(
    {10, "inspect", "Show who holds GPU memory, and what is wrong", "cudaclean-inspect --pid 4211"},
    std::make_unique<Inspect>());

}  // namespace
}  // namespace cudaclean
