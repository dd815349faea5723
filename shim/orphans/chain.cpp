// Runs in forked children, and while the program's threads are held: nothing here allocates.
#include "orphans/chain.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "orphans/lineage.h"
#include "pidfd_info.h"
#include "proc_text.h"

namespace cudaclean::orphans {
namespace {

Fate fate_by_status(int wait_status) {
  if (WIFSIGNALED(wait_status)) return Fate::kKilled;
  return wait_status == 0 ? Fate::kSucceeded : Fate::kFailed;
}

// 0 if it runs, EACCES if we may not trace it, and otherwise ENOENT.
int probe(int pid) {
  char letter = 0;
  return readlink(ShortText("/proc/", pid, "/exe").c_str(), &letter, 1) > 0 ? 0 : errno;
}

// `stat` is of whichever process has the member's PID now.
bool shows_end_of(const Member& member, const ProcStat& stat) {
  return stat.ended() || stat.start_ticks != member.start_ticks;
}

// Its PID, or 0 once it has ended. One that we cannot look at counts as running.
int pid_if_running(const std::optional<Member>& member) {
  if (!member) return 0;
  const auto stat = read_stat(member->pid);
  const bool has_ended = stat ? shows_end_of(*member, *stat)
                              : syscall(SYS_kill, member->pid, 0) != 0 && errno == ESRCH;
  return has_ended ? 0 : member->pid;
}

}  // namespace

void Chain::follow(uint32_t most_links) {
  forget();
  most_links_ = most_links;
  const auto starter = the_lineage.table().member(the_lineage.tie().starter);
  if (!starter) return;
  // It is kept only for the exit code. A kernel that knows this call gives each pidfd an inode.
  constexpr int kOutOfTheWay = 200;
  const Descriptor pidfd = open_pidfd(starter->pid);
  PidfdInfo info;
  struct stat status {};
  if (!pidfd || getppid() != starter->pid || !get_info(pidfd.get(), info) ||
      fstat(pidfd.get(), &status) != 0) {
    return;
  }
  pidfd_ = fcntl(pidfd.get(), F_DUPFD_CLOEXEC, kOutOfTheWay);
  pidfd_device_ = status.st_dev;
  pidfd_inode_ = status.st_ino;
}

void Chain::forget() {
  if (still_has_pidfd()) syscall(SYS_close, pidfd_);
  *this = {};
}

bool Chain::still_has_pidfd() const {
  struct stat status {};
  return pidfd_ >= 0 && fstat(pidfd_, &status) == 0 && status.st_dev == pidfd_device_ &&
         status.st_ino == pidfd_inode_;
}

// The usual look opens no descriptor, whose number the program might be counting on. A PID reused
// between two looks errs on the side of life.
bool Chain::all_still_run() const {
  Tie tie = the_lineage.tie();
  for (uint32_t depth = 0; depth < running_; ++depth) {
    const auto starter = the_lineage.table().member(tie.starter);
    const bool is_parent = depth == 0 && !tie.has(Tie::kByForkServer);
    if (!starter || (is_parent ? getppid() != starter->pid : probe(starter->pid) != 0))
      return false;
    tie = starter->tie;
  }
  return running_ > 0;
}

Fate Chain::fate_of(const Member& starter, bool is_nearest) const {
  if (starter.word == Word::kCutShort) return Fate::kKilled;
  if (starter.word == Word::kSucceeded) return Fate::kSucceeded;
  if (starter.word == Word::kFailed) return Fate::kFailed;
  // The zombie first: the pidfd tells only once that has been reaped. To those who may not trace
  // it, a zombie's exit code reads as 0.
  const auto stat = read_stat(starter.pid);
  if (stat && stat->start_ticks == starter.start_ticks && probe(starter.pid) != EACCES) {
    if (const auto status = stat->wait_status()) return fate_by_status(*status);
  }
  if (is_nearest && still_has_pidfd()) {
    if (const auto status = wait_status_by(pidfd_)) return fate_by_status(*status);
  }
  const bool left_no_word = starter.word == Word::kRunning || starter.word == Word::kWatching;
  return left_no_word ? Fate::kKilled : Fate::kUnknown;
}

// A starter is gone when its child has another parent or, past a fork server, by its start time.
// So a reused PID misleads no one, and each process that we look at is known to be our ancestor.
Chain::News Chain::look(bool all) {
  if (all_still_run()) return News::kNone;
  const SharedTable& table = the_lineage.table();
  Tie tie = the_lineage.tie();
  Member child;  // the last starter passed
  bool is_settled = true;
  running_ = 0;
  loss_ = {};
  const auto next_link = [&]() -> Link {
    // One that watches for itself goes first: it may need us to finish its checkpoint.
    if (tie.role == ledger::Role::kNone || running_ == most_links_ ||
        child.word == Word::kWatching || child.word == Word::kCutShort)
      return {};
    Link link{.role = tie.role, .cut = the_lineage.cut()};
    int parent = getppid();
    if (running_ > 0) {
      const auto stat = read_stat(child.pid);
      // It has just ended, is hidden, or we are out of descriptors.
      is_settled = stat && !stat->ended();
      if (!is_settled) return {};
      link.cut = tie.cut(stat->session, stat->ignores(SIGHUP));
      parent = stat->parent;
    }
    if (tie.has(Tie::kByForkServer)) parent = pid_if_running(table.member(tie.starter));
    const auto starter = table.member(tie.starter);  // only now is a gone one's word final
    if (!starter || link.cut != Cut::kNone) return {link.role, link.cut, Fate::kUnknown};
    if (parent != starter->pid) {
      const auto stat = read_stat(starter->pid);
      is_settled = !stat || shows_end_of(*starter, *stat);
      if (!is_settled) return {};
      loss_.launcher = *starter;
      link.starter = loss_.fate = fate_of(*starter, running_ == 0);
      link.awaited = starter->word == Word::kStranger && tie.role != ledger::Role::kWrapped;
      return link;
    }
    ++running_;
    loss_.top = tie.starter;
    child = *starter;
    tie = child.tie;
    return link;
  };
  if (judge_chain(all, next_link) == Ruling::kAbandoned) return News::kAbandoned;
  if (!is_settled) running_ = 0;
  return is_settled && running_ == 0 ? News::kLetGo : News::kNone;
}

}  // namespace cudaclean::orphans
