#include "orphans/watch.h"

#include <csignal>

#include "proc_text.h"
#include "support/log.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::orphans {
namespace {

using ledger::Role;
using News = Launcher::News;
using Heed = Patience::Heed;

void note_in_ledger(const Tie& tie, uint64_t lost_ns) {
  if (ledger::Header* header = tracking::own_header()) {
    header->launcher = {tie.launcher.pid, tie.role, tie.launcher.start_ticks, 0};
    ledger::publish(header->launcher.lost_ns, lost_ns);
  }
}

void announce(const Launcher& launcher) {
  note_in_ledger(launcher.tie(), now_ns());
  const int pid = launcher.tie().launcher.pid;
  log::warn("the launcher of pid %d%s %s. %s", getpid(),
            (pid != 0 ? ShortText(", pid ", pid, ",") : ShortText("")).c_str(),
            launcher.fate() == Fate::kKilled ? "was killed" : "is gone",
            settings().end_orphans
                ? "Ending this worker; to keep such workers, set CUDACLEAN_ORPHANS=report."
                : "This worker runs on; if it holds GPU memory, to end it: cudaclean reap --yes");
}

}  // namespace

void Watch::forget() {
  nearest_.forget();
  parents_.forget();
  patience_.reset();
  sent_term_ = false;
}

bool Watch::begin(bool owns_cuda) {
  const Role role = lineage().nearest.role;
  if (!settings().watch_launcher || role == Role::kNone) return false;
  nearest_.follow(lineage().nearest);
  if (owns_cuda) parents_.follow(lineage().parents);  // a parent that has CUDA watches for itself
  note_in_ledger(nearest_.tie(), 0);
  // A forked worker has its parent's word instead.
  if (role != Role::kForkedWorker && proc_is_partial()) {
    log::warn(
        "this kernel (gVisor, most likely) does not tell how a process ended, so pid %d may take "
        "a launcher that left for one that vanished. To keep such workers, set "
        "CUDACLEAN_ORPHANS=report.",
        getpid());
  }
  return true;
}

bool Watch::look(bool handles_term) {
  const Launcher* lost = &nearest_;
  News news = nearest_.look();
  if (news == News::kNone && parents_.tie().role != Role::kNone) {
    const News of_parents = parents_.look();
    if (of_parents == News::kAbandoned && getsid(0) == nearest_.tie().session &&
        !has_ledger(lineage().parent)) {
      news = of_parents;
      lost = &parents_;
    } else if (of_parents != News::kNone) {
      parents_.forget();
    }
  }
  if (news != News::kAbandoned) return news == News::kNone;
  announce(*lost);
  if (!settings().end_orphans) return false;
  testify(Testimony::kCutShort);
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
