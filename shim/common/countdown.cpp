#include "countdown.h"

#include <algorithm>
#include <csignal>

#include "clock.h"

namespace cudaclean {
namespace {

using Heed = WriteWait::Heed;

constexpr std::chrono::milliseconds kBetweenLooks(95);
constexpr std::chrono::milliseconds kTimeToSeeAFlow(280);

}  // namespace

Countdown::Countdown(int pid, SocketReader read_sockets, const Condition& condition,
                     std::optional<std::chrono::nanoseconds> grace)
    : pid_(pid),
      read_sockets_(read_sockets),
      grace_(grace),
      looked_ns_(now_ns()),
      due_ns_(after(looked_ns_, kTimeToSeeAFlow)),
      writes_(condition.handler == TermHandler::kOwn && treatment_of(condition, grace).sends_term
                  ? Heed::kOnlyFlows
                  : Heed::kFiles,
              meter_.may_be_writing() || condition.past_deadline, looked_ns_, due_ns_) {
  // One that was told before we looked may be in the pause between two shards.
  if (is_handling_a_signal(condition))
    begin_last_wait(
        std::max<std::chrono::nanoseconds>(treatment_of(condition, grace).wait, kLongestPause));
}

Countdown::Countdown(int pid, SocketReader read_sockets, std::chrono::nanoseconds time)
    : Countdown(pid, read_sockets, Condition{}, time) {
  begin_last_wait(time);
}

void Countdown::begin_last_wait(std::chrono::nanoseconds time) {
  meter_ = OutputMeter(pid_, read_sockets_);
  looked_ns_ = now_ns();
  due_ns_ = after(looked_ns_, time);
  writes_ = WriteWait(Heed::kAnything, false, looked_ns_, due_ns_);
  was_told_ = true;
}

uint64_t Countdown::look() {
  if (const uint64_t now = now_ns(); now >= after(looked_ns_, kBetweenLooks)) {
    looked_ns_ = now;
    writes_.take(meter_.look(), now);
  }
  return writes_.until_ns();
}

// By the time of the last look: nothing is known of what it has written since.
bool Countdown::is_due(uint64_t job_writes_until_ns) const {
  const uint64_t for_job = std::min(job_writes_until_ns, after(due_ns_, kLongestFlow));
  return looked_ns_ >= std::max({due_ns_, writes_.until_ns(), for_job});
}

Wait Countdown::wait(uint64_t job_writes_until_ns) const {
  const bool for_write =
      looked_ns_ >= due_ns_ && looked_ns_ < std::max(writes_.until_ns(), job_writes_until_ns);
  return {for_write, for_write ? writes_.limit_ns(looked_ns_) : due_ns_};
}

void Countdown::shorten(std::chrono::nanoseconds time) {
  grace_ = std::min(time, grace_.value_or(time));
  due_ns_ = std::min(due_ns_, after(now_ns(), time));
}

int Countdown::next_signal(const Condition& now) {
  const Treatment treatment = treatment_of(now, grace_);
  if (was_told_ || treatment.kills_at_once()) return SIGKILL;
  begin_last_wait(treatment.wait);
  return treatment.sends_term ? SIGTERM : 0;
}

}  // namespace cudaclean
