#include "orphans/watch.h"

#include <csignal>

#include "orphans/lineage.h"
#include "support/log.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::orphans {
namespace {

using News = Chain::News;
using Heed = Patience::Heed;

void note_in_ledger(const Member& launcher, uint64_t lost_ns) {
  if (ledger::Header* header = tracking::own_header()) {
    header->launcher = {launcher.pid, the_lineage.tie().role, launcher.start_ticks, 0};
    ledger::publish(header->launcher.lost_ns, lost_ns);
  }
}

void announce(const Chain::Loss& loss, bool will_end) {
  note_in_ledger(loss.launcher, now_ns());
  const char* fate = loss.fate == Fate::kKilled   ? "was killed"
                     : loss.fate == Fate::kFailed ? "has failed"
                                                  : "is gone";
  const char* outcome =
      will_end ? "Ending this worker; to keep such workers, set CUDACLEAN_ORPHANS=report."
      : settings().under_mps
          ? "This worker runs on, as a signal could corrupt the other MPS clients. For the safe "
            "way to end it: cudaclean inspect"
          : "This worker runs on; if it holds GPU memory, to end it: cudaclean reap --yes";
  log::warn("the launcher of pid %d, pid %d, %s. %s", getpid(), loss.launcher.pid, fate, outcome);
}

// A pool or a server that lost its own launcher would replace each worker that we end, for ever.
void stop_replacements(Ticket top) {
  Seat* seat = the_lineage.roster().seat(top);
  uint64_t first = 0;
  if (seat == nullptr || seat->lost_worker_ns.compare_exchange_strong(first, now_ns()) ||
      the_lineage.born_ns() < first) {
    return;
  }
  const int pid = seat->member.pid;
  log::warn("pid %d was abandoned too, and starts new workers. Sending it SIGTERM.", pid);
  syscall(SYS_kill, pid, SIGTERM);
}

}  // namespace

void Watch::forget() {
  chain_.forget();
  patience_.reset();
  has_looked_ = sent_term_ = false;
}

bool Watch::begin(bool owns_cuda) {
  const auto starter = the_lineage.roster().member(the_lineage.tie().starter);
  if (settings().orphans == Orphans::kOff || !starter) return false;
  // The parent of a fork that has no CUDA of its own watches the rest of the chain.
  chain_.follow(owns_cuda ? Roster::kSeats : 1);
  may_end_ = settings().orphans != Orphans::kReport && !(owns_cuda && settings().under_mps);
  note_in_ledger(*starter, 0);
  return true;
}

bool Watch::look(bool handles_term) {
  if (may_end_ && !std::exchange(has_looked_, true))
    the_lineage.testify(Word::kWatching, Word::kRunning);
  const News news = chain_.look(settings().orphans == Orphans::kAll);
  if (news != News::kAbandoned) return news == News::kNone;
  announce(chain_.loss(), may_end_);
  if (!may_end_) return false;
  the_lineage.testify(Word::kCutShort);
  stop_replacements(chain_.loss().top);
  patience_.emplace(syscall(SYS_gettid), handles_term ? Heed::kBulk : Heed::kMoves);
  return true;
}

bool Watch::step(bool handles_term) {
  if (!patience_ && !look(handles_term)) return false;
  if (!patience_ || !patience_->is_over()) return true;
  patience_.emplace(syscall(SYS_gettid), Heed::kAnything, settings().grace);
  syscall(SYS_kill, getpid(), std::exchange(sent_term_, true) ? SIGKILL : SIGTERM);
  return true;
}

}  // namespace cudaclean::orphans
