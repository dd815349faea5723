#include "act/end_processes.h"

#include <fmt/core.h>

#include <csignal>
#include <deque>

#include "act/process_handle.h"
#include "diagnose/condition.h"
#include "diagnose/diagnosis.h"
#include "diagnose/job_members.h"
#include "observe/sockets.h"
#include "render/text.h"

namespace cudaclean {
namespace {

constexpr std::chrono::seconds kTimeToDie(5);
constexpr std::chrono::seconds kTimeToPassOn(1);
constexpr std::chrono::seconds kLongWait(5);

// The machine as it is now, looked at when a process first needs that.
class FreshLook {
 public:
  const Snapshot& get() {
    if (!snapshot_) snapshot_ = observe({.ask_nvml = false});
    return *snapshot_;
  }

 private:
  std::optional<Snapshot> snapshot_;
};

class ProcessEnding {
 public:
  ProcessEnding(const Snapshot& snapshot, const Task& task, const EndingOptions& options)
      : task_(task),
        options_(options),
        process_(ProcessHandle::open(task.stat.pid, task.stat.start_ticks)),
        only_forked_(condition_of(snapshot, task).only_forked) {
    if (!process_) return;
    take_evidence(snapshot, task);
    // A stopped process could neither finish a write nor see a signal.
    if (task.is_stopped() && !treatment().kills_at_once()) process_->signal(SIGCONT);
    countdown_.emplace(task.stat.pid, read_sockets_of, condition_, options.grace);
  }

  Outcome outcome() const { return outcome_; }
  void put_below(const ProcessEnding& ancestor) { above_.push_back(&ancestor); }

  // False once there is nothing more to do.
  bool goes_on() {
    if (!countdown_) return false;
    if (outcome_ == Outcome::kKilled && dying_.passed()) outcome_ = Outcome::kUnkillable;
    if (has_ended(outcome_) && process_->lives()) return true;
    if (note_) remove_ending_note(task_.stat);
    countdown_.reset();
    return false;
  }

  uint64_t look() { return countdown_ ? countdown_->look() : 0; }

  void step(uint64_t job_writes_until_ns, bool in_a_hurry, FreshLook& fresh) {
    if (!countdown_ || outcome_ == Outcome::kKilled) return;
    if (in_a_hurry) return send(SIGKILL);
    if (!others_wait_ && !waits_for_ancestor() && countdown_->is_due(job_writes_until_ns)) {
      // A signal may have reached it since we last looked.
      if (!countdown_->was_told()) refresh(fresh);
      if (!others_wait_) send(countdown_->next_signal(condition_));
    } else if (others_wait_ && next_refresh_.passed()) {
      refresh(fresh);
      if (!others_wait_)
        countdown_.emplace(task_.stat.pid, read_sockets_of, condition_, options_.grace);
    }
    if (outcome_ != Outcome::kKilled) show(countdown_->wait(job_writes_until_ns));
  }

 private:
  Treatment treatment() const { return treatment_of(condition_, options_.grace); }

  void take_evidence(const Snapshot& snapshot, const Task& task) {
    condition_ = condition_of(snapshot, task);
    // A later look has no NVML, and the caller has decided that it is to be ended.
    condition_.keeps_memory = true;
    condition_.only_forked = only_forked_;
    options_.amend(task, condition_);
    others_wait_ = wait_of(snapshot, task);
    if (others_wait_ && (options_.grace_overrules || most_deference_.passed())) {
      others_wait_.reset();
      condition_.had_term = true;  // the other has sent that, or will
    }
    next_refresh_ = Deadline(kLongWait);
  }

  void refresh(FreshLook& fresh) {
    const Snapshot& snapshot = fresh.get();
    const Task* found = snapshot.task(task_.stat.pid);
    if (found == nullptr || found->stat.start_ticks != task_.stat.start_ticks) return;
    Task task = *found;
    add_details(task);
    take_evidence(snapshot, task);
  }

  // A trainer may need its workers for its checkpoint, and PyTorch raises an error in it when one
  // dies. A launcher may pass its TERM on, and ours would then be a second one.
  bool waits_for_ancestor() const {
    if (countdown_->was_told()) return false;
    const bool survives_it = treatment().sends_term && condition_.handler == TermHandler::kOwn;
    return std::ranges::any_of(above_, [&](const ProcessEnding* ancestor) {
      return ancestor->countdown_ && !(survives_it && ancestor->has_had_time_to_pass_on());
    });
  }

  bool has_had_time_to_pass_on() const {
    return (others_wait_ || countdown_->was_told()) && passing_on_.passed();
  }

  void send(int signal) {
    passing_on_ = Deadline(kTimeToPassOn);
    if (signal == 0) return;
    const int error = process_->signal(signal);
    if (error == ESRCH) return;
    const Outcome sent = signal == SIGTERM ? Outcome::kTerminated : Outcome::kKilled;
    outcome_ = error == 0 ? sent : Outcome::kNotAllowed;
    dying_ = Deadline(kTimeToDie);
    if (error == 0) options_.on_signal(task_, signal);
  }

  void show(const Wait& own) {
    const Wait wait = others_wait_.value_or(own);
    if (!wait.for_write && !others_wait_ && !countdown_->was_told()) return;
    const EndingNote note{getpid(), outcome_ == Outcome::kTerminated || condition_.had_term, wait};
    if (!others_wait_ && note_ != note) write_ending_note(task_.stat, note_.emplace(note));
    if (quiet_.passed() && told_of_ != wait.for_write) {
      told_of_ = wait.for_write;
      tell(fmt::format("waiting for pid {0}: {1}. To end it at once: kill -9 {0}", task_.stat.pid,
                       describe(wait, now_ns())));
    }
  }

  const Task& task_;
  const EndingOptions& options_;
  const std::optional<ProcessHandle> process_;
  const bool only_forked_;
  std::vector<const ProcessEnding*> above_;
  Condition condition_;
  std::optional<Countdown> countdown_;   // until it is over
  Outcome outcome_ = Outcome::kWasGone;  // what is true if it is found gone now
  std::optional<Wait> others_wait_;
  // That wait is the process's own claim, and must not hold up root for good.
  const Deadline most_deference_{kLongestFlow + options_.grace.value_or(kTimeToSave)};
  Deadline next_refresh_{{}};
  Deadline passing_on_{kTimeToPassOn};
  Deadline dying_{{}};
  const Deadline quiet_{kLongWait};
  std::optional<EndingNote> note_;
  std::optional<bool> told_of_;  // whether the wait that the user last heard of was for a write
};

}  // namespace

std::vector<Outcome> end_processes(const Snapshot& snapshot, const std::vector<Victim>& victims,
                                   const EndingOptions& options) {
  std::deque<ProcessEnding> endings;
  for (const Victim& victim : victims) endings.emplace_back(snapshot, *victim.task, options);
  for (size_t one = 0; one < victims.size(); ++one) {
    for (size_t other = 0; other < victims.size(); ++other) {
      const int ancestor = victims[other].task->stat.pid;
      // A snapshot is not atomic, so parents could form a loop.
      if (descends_from(snapshot.tasks, victims[one].task, ancestor) &&
          !descends_from(snapshot.tasks, victims[other].task, victims[one].task->stat.pid))
        endings[one].put_below(endings[other]);
    }
  }
  for (bool in_a_hurry = false; std::ranges::count_if(endings, &ProcessEnding::goes_on) > 0;) {
    std::map<int, uint64_t> writes_until_ns;
    for (size_t at = 0; at < victims.size(); ++at) {
      uint64_t& of_job = writes_until_ns[victims[at].job];
      of_job = std::max(of_job, endings[at].look());
    }
    FreshLook fresh;
    for (size_t at = 0; at < victims.size(); ++at)
      endings[at].step(writes_until_ns[victims[at].job], in_a_hurry, fresh);
    in_a_hurry = options.pause() || in_a_hurry;
  }
  std::vector<Outcome> outcomes(endings.size());
  std::ranges::transform(endings, outcomes.begin(), &ProcessEnding::outcome);
  return outcomes;
}

}  // namespace cudaclean
