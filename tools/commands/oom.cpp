#include <fmt/format.h>

#include <stdexcept>

#include "act/recall.h"
#include "act/survey.h"
#include "commands/command.h"
#include "holders/own_workers.h"
#include "observe/symbols.h"
#include "render/history.h"
#include "render/inspect.h"
#include "render/out_of_memory.h"
#include "render/text.h"

namespace cudaclean {
namespace {

// The shim adds two lines to the cause's three, and the whole has at most 15.
constexpr size_t kLinesOfDetail = 10;
constexpr size_t kMostHolders = 10;

class Oom : public Command {
  void declare(Options& options) override {
    options.pid("--pid", pid_, "The process that ran out of memory (default: your latest failure)");
    options.flag("--first", first_, "The driver's first refusal, not the latest failure");
    options.hidden("--in-parts", in_parts_);
    options.hidden("--if-kept", if_kept_);
  }

  // Null if only the history's entry is left, and that has been shown.
  Ledger* find_ledger(Snapshot& snapshot) const {
    Ledger* ledger = pid_ ? latest_ledger(snapshot, *pid_) : nullptr;
    if (ledger != nullptr && (ledger->header.out_of_memory.count > 0 || ledger->oom)) return ledger;
    const auto entry = pid_ ? saved_entry(snapshot, *pid_) : latest_failure(snapshot);
    if (entry) ledger = recall_ledger(snapshot, *entry);
    tell_problems(snapshot.problems);
    if (entry && entry->ran_out()) fmt::print("{}", render_failure_headline(*entry));
    if (ledger != nullptr && ledger->oom) return ledger;
    if (!entry || !entry->ran_out()) {
      throw std::runtime_error(
          pid_ ? fmt::format("no ledger shows pid {} running out of memory", *pid_)
               : "no job of yours has run out of memory. To list them: cudaclean history");
    }
    fmt::print("out of memory: {}\n  The history no longer has the details.\n",
               printable(entry->reason));
    return nullptr;
  }

  static std::string pids_in_words(const std::vector<Row>& rows) {
    constexpr size_t kMostNamed = 8;
    std::vector<int> pids;
    for (const Row& row : std::span(rows).first(std::min(rows.size(), kMostNamed)))
      pids.push_back(row.pid);
    return fmt::format(
        "pid {}{}", fmt::join(pids, ", "),
        rows.size() > kMostNamed ? fmt::format(" and {} more", rows.size() - kMostNamed) : "");
  }

  // The shim waits only so long, so what needs no NVML and no scan is written first. The parts are
  // read by shim/tracking/failure_message.cpp.
  void write_parts(const Ledger& ledger, ledger::OutOfMemory& oom) {
    const Explanation at_once(ledger, oom, symbols_);
    fmt::print("{}\f{}\f", at_once.cause_and_fix(), at_once.details(kLinesOfDetail - 1));
    std::fflush(stdout);

    const Snapshot snapshot = survey();
    const std::vector<Holder> holders = judge_holders(snapshot);
    const OtherHolders others(snapshot, holders, ledger.pid, ledger.gpu_uuid(oom.gpu));
    const std::vector<Row> workers = own_workers(snapshot, ledger, others.gpu());
    oom.own_workers_bytes = 0;
    for (const Row& row : workers) oom.own_workers_bytes += row.bytes.value_or(0);
    *fmt::format_to_n(oom.own_workers, sizeof oom.own_workers - 1, "{}", pids_in_words(workers))
         .out = '\0';
    *fmt::format_to_n(oom.largest_other, sizeof oom.largest_other - 1, "{}", others.largest()).out =
        '\0';

    std::optional<Explanation> again;
    const Explanation& whole =
        others.largest().empty() ? at_once : again.emplace(ledger, oom, symbols_);
    const std::string few = others.render(whole.blames_others() ? 5 : 2);
    const auto taken = static_cast<size_t>(std::ranges::count(few, '\n'));
    fmt::print("{}\f{}{}\f{}\f{}\f{}\f{}", whole.cause_and_fix(),
               whole.details(kLinesOfDetail - taken), few, others.render(kMostHolders),
               others.largest(), oom.own_workers_bytes, oom.own_workers);
  }

  // Returns the GPU.
  uint8_t show_own_share(const Ledger& ledger) {
    const ledger::Failures& failures = ledger.header.out_of_memory;
    if (ledger.oom && !(first_ && failures.count > 0)) {
      const Explanation explanation(ledger, *ledger.oom, symbols_);
      fmt::print("{}{}{}", explanation.cause_and_fix(), explanation.details(kLinesOfDetail),
                 render_holders_then(ledger));
      return ledger.oom->gpu;
    }
    const ledger::Failure failure = first_ ? failures.first : ledger.latest_failures().back();
    fmt::print("{}", render_driver_share(ledger, failure.gpu, failure.stack, symbols_));
    return failure.gpu;
  }

  // The history may hang, and may have an older process with that PID.
  int answer_shim(Snapshot& snapshot) {
    Ledger* ledger = latest_ledger(snapshot, pid_.value_or(0));
    if (ledger == nullptr || !ledger->oom)
      throw std::runtime_error("its tensor file does not have the failure");
    if (in_parts_) {
      write_parts(*ledger, *ledger->oom);
    } else if (const Explanation explanation(*ledger, *ledger->oom, symbols_);
               explanation.names_keeper()) {
      fmt::print("{}", explanation.cause_and_fix());
    }
    return kFine;
  }

  int run() override {
    Snapshot ledgers = observe({.ask_nvml = false, .scan_holders = false});
    if (in_parts_ || if_kept_) return answer_shim(ledgers);
    const Ledger* found = find_ledger(ledgers);
    if (found == nullptr) return kFine;
    const Ledger& ledger = *found;
    const uint8_t gpu = show_own_share(ledger);
    if (ledger.is_saved) return kFine;  // who holds the GPU now says nothing of that
    std::fflush(stdout);
    const Snapshot snapshot = survey();
    const std::vector<Holder> holders = judge_holders(snapshot);
    fmt::print(
        "{}",
        OtherHolders(snapshot, holders, ledger.pid, ledger.gpu_uuid(gpu)).render(kMostHolders));
    return kFine;
  }

  Symbols symbols_{Symbols::Names::kNeeded};
  std::optional<int> pid_;
  bool first_ = false;
  bool in_parts_ = false;  // the parts of the shim's message, with form feeds between them
  bool if_kept_ = false;   // only the cause and the fix, and only if a keeper is known
};

const bool oom_registered = register_command(
    {45, "oom", "Show why a process ran out of memory, and who holds that GPU", "cudaclean oom"},
    std::make_unique<Oom>());

}  // namespace
}  // namespace cudaclean
