#include "render/reap.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>

#include "act/reap.h"
#include "act/survey.h"
#include "commands/command.h"
#include "files.h"
#include "observe/activity.h"
#include "orphans_setting.h"
#include "render/inspect.h"
#include "render/text.h"

namespace cudaclean {
namespace {

constexpr std::chrono::minutes kIdleWhenUnattended(10);

// Adds what the job still holds to the result. False if memory is known not to be back, or if the
// driver hangs after we ended something.
bool job_has_let_go(const ReapPlan& plan, const ReapRequest& request, ReapResult& result) {
  if (plan.targets.empty() && plan.spared.empty()) return true;
  const Snapshot after = observe();
  const ReapPlan left = plan_reap(after, judge_holders(after), request);
  for (const auto* holders : {&left.targets, &left.spared}) {
    for (const Holder& holder : *holders) {
      if (std::ranges::count(result.still_holding, holder.pid()) == 0)
        result.still_holding.push_back(holder.pid());
    }
  }
  const std::vector<int> charged = still_charged(after, plan);
  for (const int pid : charged) {
    tell(
        fmt::format("pid {} has ended, but its memory is not back: a process outside the job keeps "
                    "it. To find that one: cudaclean inspect",
                    pid));
  }
  const bool hung = after.nvml.status == Nvml::Status::kHung;
  if (hung) tell("cannot confirm that the memory is back: NVML does not answer");
  return charged.empty() && !hung;
}

// The journal and syslog take the prefix for the level "notice".
void log_signal(const Task& task, int signal) {
  fmt::print(
      stderr, "<5>{}\n",
      printable(fmt::format("sent {} to pid {} of user {}, which had abandoned GPU memory: {}",
                            signal == SIGTERM ? "SIGTERM" : "SIGKILL", task.stat.pid, task.user,
                            task.command)));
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
    Snapshot snapshot = survey();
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

  int run() override {
    complete_request();
    const Snapshot snapshot = look();
    const ReapPlan plan = plan_reap(snapshot, judge_holders(snapshot), request_);
    tell_problems(snapshot.problems);
    for (const std::string& refusal : plan.refusals) tell(refusal);
    for (const Holder& holder : plan.spared)
      tell(fmt::format("will not end pid {}: {}", holder.pid(), holder.evidence.back()));
    for (const Holder& holder : plan.of_unknown_job) {
      tell(fmt::format(
          "cannot tell the Slurm job of pid {} (\"{}\"), so it is left. It is this user's, and "
          "holds a GPU",
          holder.pid(), holder.task->command));
    }
    const bool refused = !plan.refusals.empty() || !snapshot.knows_holders();
    if (!json_ && !refused) fmt::print("{}", render_plan(snapshot, plan));
    std::fflush(stdout);

    std::optional<ReapResult> result;
    if (yes_ && !refused) {
      result = plan.targets.empty() ? ReapResult() : reap(snapshot, plan, ending_options());
    }
    const bool memory_is_back =
        !result || !request_.slurm_job || job_has_let_go(plan, request_, *result);
    if (json_) {
      fmt::print("{}", reap_json(snapshot, plan, result ? &*result : nullptr));
    } else if (result && !plan.targets.empty()) {
      fmt::print("{}", render_result(plan, *result));
    } else if (!refused && !result && plan.targets.size() + plan.postponed.size() > 0) {
      fmt::print("This was a dry run. To end them, add --yes.\n");
    }
    if (refused) return kCouldNotTell;
    return !memory_is_back || (result && !result->still_holding.empty()) ? kFindings : kFine;
  }

  // No argument has a zero byte. An empty ID, as from an unset variable, must not mean "any job".
  static constexpr std::string_view kNoJob{"\0", 1};

  ReapRequest request_;
  std::string job_{kNoJob};
  std::string user_;
  std::optional<int> workers_of_;
  std::optional<std::chrono::nanoseconds> grace_;
  bool yes_ = false;
  bool json_ = false;
};

const bool reap_registered =
    register_command({30, "reap", "Show abandoned holders of GPU memory and, with --yes, end them",
                      "cudaclean reap --gpu 0 --yes"},
                     std::make_unique<Reap>());

}  // namespace
}  // namespace cudaclean
