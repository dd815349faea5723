#include "act/end_processes.h"

#include <csignal>

#include "event.h"
#include "patience.h"

namespace cudaclean {
namespace {

constexpr std::chrono::seconds kTimeToDie(5);

class Ending {
 public:
  Ending(const Victim& victim, std::chrono::nanoseconds grace)
      : process_(victim.process),
        grace_(grace),
        patience_(process_.pid(),
                  victim.handles_term ? Patience::Heed::kBulk : Patience::Heed::kMoves) {}
  Outcome outcome() const { return outcome_; }

  // False once there is nothing more to do.
  bool step() {
    if (!has_ended(outcome_) || !process_.lives()) return false;
    if (outcome_ == Outcome::kKilled) {
      if (dying_.passed()) outcome_ = Outcome::kUnkillable;
    } else if (!patience_.is_over()) {
      return true;
    } else if (outcome_ == Outcome::kWasGone) {
      patience_ = Patience(process_.pid(), Patience::Heed::kAnything, grace_);
      send(SIGTERM, Outcome::kTerminated);
      process_.signal(SIGCONT);  // a stopped process would never see it
    } else {
      send(SIGKILL, Outcome::kKilled);
      dying_ = Deadline(kTimeToDie);
    }
    return true;
  }

 private:
  void send(int signal, Outcome if_it_works) {
    const int error = process_.signal(signal);
    if (error != ESRCH) outcome_ = error == 0 ? if_it_works : Outcome::kNotAllowed;
  }

  const ProcessHandle& process_;
  std::chrono::nanoseconds grace_;
  Patience patience_;
  Outcome outcome_ = Outcome::kWasGone;  // what is true if it is found gone now
  Deadline dying_{{}};
};

}  // namespace

std::optional<Victim> Victim::of(const Snapshot& snapshot, const Task& task) {
  auto process = ProcessHandle::open(task.stat.pid, task.stat.start_ticks);
  if (!process) return std::nullopt;
  const Process* ledger = snapshot.ledger_of(task);
  const bool by_shim = ledger != nullptr && ledger->has(ledger::kShimHasTerm);
  return Victim{std::move(*process), task.takes_term && !by_shim};
}

std::vector<Outcome> end_processes(const std::vector<Victim>& victims,
                                   std::chrono::nanoseconds grace) {
  std::vector<Ending> endings;
  endings.reserve(victims.size());
  for (const Victim& victim : victims) endings.emplace_back(victim, grace);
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
