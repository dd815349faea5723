#include "render/reap.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>

#include "act/reap.h"
#include "act/save_history.h"
#include "act/survey.h"
#include "commands/command.h"
#include "files.h"
#include "observe/activity.h"
#include "observe/tally.h"
#include "orphans_setting.h"
#include "render/inspect.h"
#include "render/text.h"

namespace cudaclean {
namespace {

constexpr std::chrono::minutes kIdleWhenUnattended(10);

// The journal and syslog take the prefix for the level "notice".
void log_signal(const Process& process, int signal) {
  fmt::print(
      stderr, "<5>{}\n",
      printable(fmt::format("sent {} to pid {} of user {}, which had abandoned GPU memory: {}",
                            signal_name(signal), process.stat.pid, process.user, process.title)));
}

bool is_refused(const Snapshot& snapshot, const ReapPlan& plan) {
  return !plan.refusals.empty() || !snapshot.knows_holders();
}

class Reap : public Command {
  void declare(Options& options) override {
    options.flag("-y,--yes", yes_, "End them; without this, only show them");
    options.pids("--pid", request_.pids,
                 "Only these holders (N,N,...), even if they are \"unsure\" or stopped");
    options.text("--gpu", "G", request_.gpu, "Only holders of this GPU: an index or a UUID");
    options.text("--slurm-job", "ID", job_,
                 "Only what this finished Slurm job left, whatever its verdict: a number, a SLUID, "
                 "or both with a comma");
    options.text("--user", "USER", user_, "That job's user: a name or a number (default: you)");
    options.pid("--workers-of", workers_of_,
                "Only the holders below this process, whatever their verdict");
    options.flag("--unattended", request_.unattended,
                 "For a timer: heed --idle and each job's CUDACLEAN_ORPHANS, and log each signal");
    options.time("--idle", request_.least_idle,
                 "Only jobs that earlier runs have seen idle for this long (unattended: 10m)");
    options.time("--grace", grace_, kGraceHelp);
    options.time("--release-wait", release_wait_, kReleaseWaitHelp);
    options.flag("--json", json_, "Write JSON");
  }

  void take_job() {
    if (job_ == kNoJob) {
      if (!user_.empty()) throw std::runtime_error("--user goes with --slurm-job");
      return;
    }
    SlurmJob& job =
        request_.slurm_job.emplace(SlurmJob{"", user_.empty() ? geteuid() : user_id(user_)});
    std::string_view names = job_;
    do {
      const std::string_view name = take_until(names, ',');
      std::string& field = is_sluid(name) ? job.sluid : job.number;
      if (!field.empty() || !(is_sluid(name) || std::to_string(leading_number(name)) == name)) {
        throw std::runtime_error(
            fmt::format("--slurm-job: \"{}\" is not a job's number or SLUID", job_));
      }
      field = name;
    } while (!names.empty());
  }

  void complete_request() {
    take_job();
    request_.workers_of = workers_of_.value_or(0);
    if (request_.unattended && !request_.least_idle) request_.least_idle = kIdleWhenUnattended;
    const bool ways[] = {!request_.pids.empty(), request_.slurm_job.has_value(),
                         workers_of_.has_value(), request_.least_idle.has_value()};
    if (std::ranges::count(ways, true) > 1)
      throw std::runtime_error(
          "give only one of --pid, --slurm-job, --workers-of, and --unattended or --idle");
    const char* setting = std::getenv("CUDACLEAN_ORPHANS");
    if (request_.unattended && yes_ && setting != nullptr && !lets_end(orphans_setting(setting))) {
      tell(fmt::format("CUDACLEAN_ORPHANS={} is set, so nothing is ended", setting));
      yes_ = false;
    }
  }

  Snapshot look() const {
    Snapshot snapshot = survey({.release_wait = release_wait_ ? *release_wait_ : release_wait()});
    if (!request_.least_idle) return snapshot;
    std::vector<int> orphaned;
    for (const Holder& holder : judge_holders(snapshot)) {
      if (!holder.tree.empty()) orphaned.push_back(holder.pid());
    }
    note_idleness(snapshot, orphaned);
    return snapshot;
  }

  EndingOptions ending_options() const {
    EndingOptions options{.grace = grace_, .grace_overrules = grace_.has_value()};
    if (request_.unattended) options.on_signal = log_signal;
    return options;
  }

  void announce(const Snapshot& snapshot, const ReapPlan& plan) const {
    tell_problems(snapshot.problems);
    for (const std::string& refusal : plan.refusals) tell(refusal);
    for (const Holder& holder : plan.spared)
      tell(fmt::format("will not end pid {}: {}", holder.pid(), holder.evidence.back()));
    for (const Holder& holder : plan.of_unknown_job) {
      tell(fmt::format(
          "cannot tell the Slurm job of pid {} (\"{}\"), so it is left. It is this user's, and "
          "holds a GPU",
          holder.pid(), holder.process->title));
    }
    if (!json_ && !is_refused(snapshot, plan)) fmt::print("{}", render_plan(snapshot, plan));
    std::fflush(stdout);
  }

  ReapResult carry_out(const Snapshot& snapshot, const ReapPlan& plan) const {
    if (!plan.has_work() && plan.spared.empty()) return {};
    ReapResult result = reap(snapshot, request_, plan, ending_options());
    if (request_.unattended) {
      add_to(Tally::kEndedByTimer, std::ranges::count_if(result.outcomes, [](Outcome outcome) {
               return outcome == Outcome::kTerminated || outcome == Outcome::kKilled;
             }));
    }
    return result;
  }

  int finish(const Snapshot& snapshot, const ReapPlan& plan,
             const std::optional<ReapResult>& result) const {
    if (result) {
      for (const int pid : result->kept_by_others) {
        tell(
            fmt::format("pid {} has ended, but its memory is not back: another process keeps it. "
                        "To find that one: cudaclean inspect",
                        pid));
      }
      if (result->is_unconfirmed)
        tell("cannot confirm that the memory is back: NVML does not answer");
    }
    const bool refused = is_refused(snapshot, plan);
    if (json_) {
      fmt::print("{}", reap_json(snapshot, plan, result ? &*result : nullptr));
    } else if (result && plan.has_work()) {
      fmt::print("{}", render_result(plan, *result));
    } else if (!refused && !result && plan.targets.size() + plan.postponed.size() > 0) {
      fmt::print("This was a dry run. To end them, add --yes.\n");
    } else if (!refused && !result && plan.has_work()) {
      fmt::print("This was a dry run. To wait for that memory, add --yes.\n");
    }
    if (refused) return kCouldNotTell;
    return result && !result->memory_is_back() ? kFindings : kFine;
  }

  int run() override {
    complete_request();
    for (bool is_first = true;; is_first = false) {
      const Snapshot snapshot = look();
      const ReapPlan plan = plan_reap(snapshot, judge_holders(snapshot), request_);
      announce(snapshot, plan);
      std::optional<ReapResult> result;
      if (yes_ && !is_refused(snapshot, plan)) result = carry_out(snapshot, plan);
      // Forks that seemed to have let go count as holders once the wait was in vain.
      const bool has_new_holders = result && !result->still_holding.empty() &&
                                   plan.targets.empty() && request_.pids.empty() &&
                                   !request_.slurm_job;
      if (is_first && has_new_holders) continue;
      // Before logind or Slurm empties the ledgers' folder.
      if (request_.unattended) save_ended_ledgers(snapshot);
      if (request_.slurm_job && yes_) save_ended_ledgers(snapshot, request_.slurm_job->user);
      return finish(snapshot, plan, result);
    }
  }

  // No argument has a zero byte. An empty ID, as from an unset variable, must not mean "any job".
  static constexpr std::string_view kNoJob{"\0", 1};

  ReapRequest request_;
  std::string job_{kNoJob};
  std::string user_;
  std::optional<int> workers_of_;
  std::optional<std::chrono::nanoseconds> grace_;
  std::optional<std::chrono::nanoseconds> release_wait_;
  bool yes_ = false;
  bool json_ = false;
};

const bool reap_registered =
    register_command({30, "reap", "Show abandoned holders of GPU memory and, with --yes, end them",
                      "cudaclean reap --gpu 0 --yes"},
                     std::make_unique<Reap>());

}  // namespace
}  // namespace cudaclean
