// Runs in forked children, and while the program's threads are held: nothing here allocates.
#include "orphans/launcher.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "files.h"
#include "proc_text.h"
#include "support/settings.h"

namespace cudaclean::orphans {
namespace {

using ledger::Role;

// The kernel's struct pidfd_info, which older headers lack. Linux 6.15 added the exit code.
struct PidfdInfo {
  static constexpr uint64_t kExit = 1U << 3;
  uint64_t mask = kExit;
  uint64_t cgroup = 0;
  uint32_t ids[11] = {};
  int32_t exit_code = 0;
};
static_assert(sizeof(PidfdInfo) == 64);

bool get_info(int pidfd, PidfdInfo& info) {
  return syscall(SYS_ioctl, pidfd, _IOWR(0xFF, 11, PidfdInfo), &info) == 0;
}

Fate fate_of(int wait_status) {
  if (WIFSIGNALED(wait_status)) return Fate::kKilled;
  return wait_status == 0 ? Fate::kSucceeded : Fate::kFailed;
}

// To all others, a zombie's exit code reads as 0.
bool may_trace(int pid) {
  char letter = 0;
  return readlink(ShortText("/proc/", pid, "/exe").c_str(), &letter, 1) > 0 || errno != EACCES;
}

std::optional<ledger::Header> ledger_of(const Relative& process) {
  const Descriptor folder =
      Descriptor::open(settings().ledger_folder.c_str(), O_RDONLY | O_DIRECTORY);
  std::optional<ledger::Header> newest;
  for_each_entry(folder, [&](const char* name) {
    if (leading_number<int>(name) != process.pid) return;
    const Descriptor file =
        Descriptor::open(name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, folder.get());
    ledger::Header header{};
    struct stat status {};
    if (fstat(file.get(), &status) == 0 && status.st_uid == geteuid() &&
        pread(file.get(), &header, sizeof header, 0) == sizeof header &&
        header.magic == ledger::kMagic && header.version == ledger::kVersion &&
        header.owner.start_ticks == process.start_ticks &&
        (!newest || newest->created_ns < header.created_ns)) {
      newest = header;
    }
  });
  return newest;
}

bool was_abandoned(const std::optional<ledger::Header>& header) {
  return header && header->launcher.lost_ns != 0;
}

}  // namespace

bool has_ledger(int pid) {
  const auto stat = read_stat(pid);
  return stat && ledger_of({pid, stat->start_ticks});
}

void Launcher::follow(const Tie& tie) {
  forget();
  tie_ = tie;
  Relative& launcher = tie_.launcher;
  if (tie.role == Role::kNone || launcher.pid == 0) return;
  Descriptor pidfd = open_pidfd(launcher.pid);
  is_parent_ = tie.role == Role::kForkedWorker || getppid() == launcher.pid;
  if (tie.role == Role::kForkedWorker) {
    const auto stat = read_stat(launcher.pid);
    if (!stat || getppid() != launcher.pid) return;
    launcher.start_ticks = stat->start_ticks;
  } else if (const auto stat = read_stat(launcher.pid);
             !stat || stat->start_ticks != launcher.start_ticks) {
    return;
  }
  // It is kept only for the exit code. A kernel that knows this call gives each pidfd an inode.
  constexpr int kOutOfTheWay = 200;
  PidfdInfo info;
  struct stat status {};
  if (!pidfd || !get_info(pidfd.get(), info) || fstat(pidfd.get(), &status) != 0) return;
  pidfd_ = fcntl(pidfd.get(), F_DUPFD_CLOEXEC, kOutOfTheWay);
  pidfd_device_ = status.st_dev;
  pidfd_inode_ = status.st_ino;
}

void Launcher::forget() {
  if (still_has_pidfd()) syscall(SYS_close, pidfd_);
  *this = {};
}

bool Launcher::still_has_pidfd() const {
  struct stat status {};
  return pidfd_ >= 0 && fstat(pidfd_, &status) == 0 && status.st_dev == pidfd_device_ &&
         status.st_ino == pidfd_inode_;
}

// A failure to read /proc proves nothing: we may be out of descriptors.
bool Launcher::is_gone(const Relative& process) const {
  if (process.pid == 0) return true;
  if (syscall(SYS_kill, process.pid, 0) != 0 && errno == ESRCH) return true;
  // The usual answer opens no descriptor, whose number the program might be counting on. A PID
  // reused between two looks errs on the side of life.
  char letter = 0;
  if (looked_before_ &&
      readlink(ShortText("/proc/", process.pid, "/exe").c_str(), &letter, 1) > 0) {
    return false;
  }
  const auto stat = read_stat(process.pid);
  return stat && (stat->ended() || stat->start_ticks != process.start_ticks);
}

// The zombie first: the pidfd tells only once that has been reaped.
Fate Launcher::fate_by_kernel() const {
  const auto stat = read_stat(tie_.launcher.pid);
  if (stat && stat->start_ticks == tie_.launcher.start_ticks && may_trace(stat->pid)) {
    if (const auto status = stat->wait_status()) return fate_of(*status);
  }
  PidfdInfo info;
  if (still_has_pidfd() && get_info(pidfd_, info) && (info.mask & PidfdInfo::kExit) != 0) {
    return fate_of(info.exit_code);
  }
  return Fate::kUnknown;
}

Fate Launcher::find_fate() const {
  if (tie_.launcher.pid == 0) return Fate::kUnknown;
  const Fate told = fate_by_kernel();
  if (tie_.role == Role::kForkedWorker) {
    const Testimony last = tie_.witness != nullptr ? tie_.witness->load() : Testimony::kReplaced;
    if (last == Testimony::kCutShort) return Fate::kKilled;
    return told == Fate::kUnknown && last == Testimony::kRunning ? Fate::kKilled : told;
  }
  const auto header = ledger_of(tie_.launcher);
  if (was_abandoned(header)) return Fate::kKilled;
  if (told != Fate::kUnknown || !header || header->ending.how == ledger::End::kNone) return told;
  if (header->ending.how == ledger::End::kSignal) return Fate::kKilled;
  return header->ending.status == 0 ? Fate::kSucceeded : Fate::kFailed;
}

Launcher::News Launcher::look() {
  if (tie_.role == Role::kNone) return News::kLetGo;
  const bool is_top = tie_.top_of_rank.pid == 0;
  const bool top_is_gone = !is_top && is_gone(tie_.top_of_rank);
  // A child changes its parent only when the last of that one's threads has ended.
  if (is_parent_ ? getppid() == tie_.launcher.pid : !is_gone(tie_.launcher)) {
    looked_before_ = true;
    return top_is_gone ? News::kLetGo : News::kNone;
  }
  fate_ = find_fate();
  const Evidence evidence{
      .role = tie_.role,
      .fate = fate_,
      .kept_session = getsid(0) == tie_.session,
      .surely_torchrun = tie_.surely_torchrun,
      .is_top_of_rank = is_top,
      .rank_finished =
          !is_top && is_gone(tie_.top_of_rank) && !was_abandoned(ledger_of(tie_.top_of_rank)),
  };
  return is_abandoned(evidence) ? News::kAbandoned : News::kLetGo;
}

}  // namespace cudaclean::orphans
