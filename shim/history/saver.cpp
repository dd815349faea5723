// save_end() runs in signal handlers: all that it needs is made in start().
#include "history/saver.h"

#include <sys/prctl.h>

#include "history/origin.h"
#include "history_place.h"
#include "support/log.h"
#include "support/own_stack.h"
#include "support/own_thread.h"
#include "support/settings.h"
#include "tracking/ask_tools.h"
#include "tracking/tracker.h"

namespace cudaclean::history {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestWaitOfJob = 2s;
constexpr auto kLongestSave = 10s;  // that no one waits for

class Saver {
 public:
  explicit Saver(bool says_so)
      : call_({"history", "--save", tracking::own_tracker()->writer.file().path()}, kLongestSave),
        says_so_(says_so) {}

  bool is_ours() const { return owner_ == getpid(); }
  bool has_tools() const { return call_.is_installed(); }

  void save_now() {
    const Deadline deadline(kLongestWaitOfJob);
    while (!hangs_ && !take_turn()) {
      if (now_ns() > after(busy_since_ns_, kLongestWaitOfJob) && busy_since_ns_ != 0) give_up();
      sleep_for(1ms);
    }
    if (!hangs_) save(std::max<std::chrono::nanoseconds>(deadline.left(), kLongestWaitOfJob / 2));
  }

  // The exit's handlers tell of one end several times.
  bool is_new(const ledger::Ending& ending) {
    const int end = static_cast<int>(ending.how) << 8 | ending.status;
    return saved_end_.exchange(end) != end;
  }

  void save_if_due() {
    const uint64_t now = now_ns();
    if (now < due_ns_ || saved_end_ != 0 || left_a_child_ || !take_turn()) return;
    due_ns_ = now + time_to_next_save(now - tracking::own_header()->created_ns);
    const auto run = [](void* saver) -> void* {
      prctl(PR_SET_NAME, "cudaclean-save");
      static_cast<Saver*>(saver)->save(kLongestSave);
      return nullptr;
    };
    if (!start_own_thread(run, this)) busy_since_ns_ = 0;
  }

  void warn_once(std::string_view why) {
    set_flag(*tracking::own_header(), ledger::kHistoryFailed);
    // Where the ledger has failed, the cause is likely the same.
    if (has_warned_.exchange(true) || !says_so_ || ledger::File::has_warned() ||
        !tracking::is_exact())
      return;
    log::warn(
        "cannot keep this job's history: %.*s. The job is not affected. Set CUDACLEAN_HISTORY to "
        "another folder, or to off.",
        static_cast<int>(why.size()), why.data());
  }

 private:
  bool take_turn() {
    uint64_t idle = 0;
    return busy_since_ns_.compare_exchange_strong(idle, now_ns());
  }

  void give_up() {
    hangs_ = true;
    warn_once("its folder does not answer");
  }

  // Ends the turn. One that comes through in time lets the job wait for the next again.
  void save(std::chrono::nanoseconds limit) {
    const tracking::UnseenChild child = call_.run(limit);
    hangs_ = false;
    if (child.timed_out()) {
      left_a_child_ = child.is_left_behind();
      give_up();
    } else if (!child.is_complete()) {
      warn_once(child.text().empty() ? "the cudaclean program could not be run" : child.text());
    }
    busy_since_ns_ = 0;
  }

  const pid_t owner_ = getpid();
  const tracking::ToolCall call_;
  const bool says_so_;
  uint64_t due_ns_ = now_ns() + time_to_next_save(0);
  std::atomic<uint64_t> busy_since_ns_{0};
  std::atomic<int> saved_end_{0};
  std::atomic<bool> hangs_{false};
  std::atomic<bool> left_a_child_{false};  // that could not be killed, and others would join
  std::atomic<bool> has_warned_{false};
};

std::atomic<Saver*> the_saver{nullptr};  // never freed

Saver* own_saver() {
  Saver* saver = the_saver;
  return saver != nullptr && saver->is_ours() ? saver : nullptr;
}

void save_failure() noexcept {
  tracking::restore_files_if_removed();
  if (Saver* saver = own_saver()) saver->save_now();
}

}  // namespace

void start() {
  tracking::Tracker& tracker = *tracking::own_tracker();
  const ledger::Origin origin = describe_origin();
  const std::string folder = settings().history_folder.substr(0, PATH_MAX) + '\0';
  tracking::Locked(sizeof origin + folder.size() + 8)->writer.append(origin, folder);
  if (!settings().history) return set_flag(tracker.writer.header(), ledger::kHistoryOff);
  if (!tracker.writer.file().exists() || !tracking::may_run_tools()) return;
  // The ranks of a job share a home folder, and one warning does for all.
  auto* saver = new Saver(leading_number(origin.rank) == 0);
  if (!saver->has_tools()) {
    log::info("no history is saved: the shim was installed without the cudaclean program");
    return delete saver;
  }
  the_saver = saver;
  tracker.occasions.told_of_failure = save_failure;
}

void save_if_due() {
  if (Saver* saver = own_saver()) saver->save_if_due();
}

void save_end() {
  Saver* saver = own_saver();
  if (saver == nullptr || !saver->is_new(tracking::own_header()->ending)) return;
  const KeepErrno keep_errno;
  on_own_stack([&] { saver->save_now(); });
}

}  // namespace cudaclean::history
