#include "act/end_processes.h"

#include <csignal>

#include "event.h"
#include "file_writing.h"

namespace cudaclean {
namespace {

constexpr std::chrono::seconds kTimeToDie(5);

class Ending {
 public:
  Ending(const ProcessHandle& process, std::chrono::nanoseconds grace)
      : process_(process), grace_(grace) {}
  Outcome outcome() const { return outcome_; }

  // False once there is nothing more to do.
  bool step() {
    if (!has_ended(outcome_) || !process_.lives()) return false;
    if (!next_step_.passed()) return true;
    if (outcome_ == Outcome::kKilled) {
      outcome_ = Outcome::kUnkillable;
    } else if (patience_.passed() || !is_writing_a_file(process_.pid())) {
      outcome_ == Outcome::kWasGone ? send(SIGTERM, Outcome::kTerminated, grace_)
                                    : send(SIGKILL, Outcome::kKilled, kTimeToDie);
    }
    return true;
  }

 private:
  void send(int signal, Outcome if_it_works, std::chrono::nanoseconds time) {
    const int error = process_.signal(signal);
    if (error != ESRCH) outcome_ = error == 0 ? if_it_works : Outcome::kNotAllowed;
    if (signal == SIGTERM) process_.signal(SIGCONT);  // a stopped process would never see it
    next_step_ = Deadline(time);
  }

  const ProcessHandle& process_;
  std::chrono::nanoseconds grace_;
  Outcome outcome_ = Outcome::kWasGone;  // what is true if it is found gone now
  Deadline next_step_{{}};
  Deadline patience_{kLongestWaitForWrites};
};

}  // namespace

std::vector<Outcome> end_processes(const std::vector<ProcessHandle>& processes,
                                   std::chrono::nanoseconds grace) {
  std::vector<Ending> endings;
  endings.reserve(processes.size());
  for (const ProcessHandle& process : processes) endings.emplace_back(process, grace);
  for (bool busy = true; busy;) {
    busy = false;
    for (Ending& ending : endings) busy = ending.step() || busy;
    if (busy) sleep_for(std::chrono::milliseconds(10));
  }
  std::vector<Outcome> outcomes;
  outcomes.reserve(endings.size());
  for (const Ending& ending : endings) outcomes.push_back(ending.outcome());
  return outcomes;
}

}  // namespace cudaclean
