#include "render/history.h"

#include <fmt/core.h>

#include <ctime>

#include "act/recall.h"
#include "act/save_history.h"
#include "commands/command.h"
#include "history/folders.h"
#include "render/inspect.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

// A time ago, or a local date with or without a time of day.
uint64_t moment_of(const std::string& text, uint64_t now_unix_ns) {
  const std::string word = normalized(text);
  const auto now = static_cast<time_t>(now_unix_ns / 1'000'000'000);
  tm local{};
  bool is_date = word == "today" || word == "yesterday";
  if (is_date) {
    localtime_r(&now, &local);
    local.tm_mday -= word == "today" ? 0 : 1;
    local.tm_hour = local.tm_min = local.tm_sec = 0;
  }
  for (const char* format : {"%F", "%F %R", "%F %T", "%Ft%R", "%Ft%T"}) {
    if (is_date) break;
    local = {};
    const char* rest = strptime(word.c_str(), format, &local);
    is_date = rest != nullptr && *rest == '\0' && local.tm_year >= 70;
  }
  local.tm_isdst = -1;
  if (is_date) return static_cast<uint64_t>(std::max<time_t>(mktime(&local), 0)) * 1'000'000'000;
  if (const auto ago = parse_time(word))
    return now_unix_ns - std::min(now_unix_ns, static_cast<uint64_t>(ago->count()));
  throw std::runtime_error(fmt::format(
      "--since: \"{}\" is not a time such as 12h, yesterday or \"2027-01-31 18:00\"", text));
}

class History : public Command {
  void declare(Options& options) override {
    options.text("--since", "TIME", since_,
                 "Only jobs that ended since then: 12h, yesterday or \"2027-01-31 18:00\"");
    options.text("--user", "USER", user_, "Only this user's: a name or a number");
    options.flag("--failed", failed_, "Only jobs that failed, were killed or ran out of memory");
    options.flag("--json", json_, "Write JSON");
    options.hidden("--save", ledger_);
  }

  // The shim puts our output into its warning.
  int save() const {
    try {
      save_to_history({ledger_});
      return kFine;
    } catch (const std::runtime_error& error) {
      fmt::print("{}", error.what());
      return kCouldNotTell;
    }
  }

  int run() override {
    if (!ledger_.empty()) return save();
    if (history_is_off()) throw std::runtime_error("CUDACLEAN_HISTORY=off, so there is no history");
    const auto user = user_.empty() ? std::nullopt : std::optional(user_id(user_));
    if (user.value_or(geteuid()) != geteuid() && geteuid() != 0)
      throw std::runtime_error("--user: only root can read another user's history");
    Snapshot snapshot = observe({.ask_nvml = false, .scan_holders = false});
    const uint64_t since_ns = since_.empty() ? 0 : moment_of(since_, snapshot.now_unix_ns);
    std::vector<Entry> entries = recall_entries(snapshot, user);
    std::erase_if(entries, [](const Entry& entry) { return !entry.is_listed; });
    std::vector<PastJob> jobs = jobs_of(entries);
    const bool has_any = !jobs.empty();
    // A job counts as over once it has failed, although its other ranks may hang for long.
    std::erase_if(jobs, [&](const PastJob& job) {
      return job.seen_ns < since_ns ||
             (!job.first().has_failed() && (failed_ || job.still_running() > 0));
    });
    tell_problems(snapshot.problems);
    if (json_) {
      fmt::print("{}", history_json(jobs, snapshot.problems));
    } else if (!jobs.empty()) {
      fmt::print("{}", history_text(jobs));
    } else {
      fmt::print("{}\n", has_any ? "No such job has ended."
                                 : "No job has ended yet. To start one: cudaclean run -- python "
                                   "train.py");
    }
    return kFine;
  }

  std::string since_;
  std::string user_;
  std::string ledger_;
  bool failed_ = false;
  bool json_ = false;
};

const bool history_registered =
    register_command({44, "history", "List the jobs that have ended, and why any ran out of memory",
                      "cudaclean history --failed --since yesterday"},
                     std::make_unique<History>());

}  // namespace
}  // namespace cudaclean
