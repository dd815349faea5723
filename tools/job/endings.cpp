#include "job/endings.h"

#include <sys/wait.h>

#include "clock.h"
#include "identity.h"
#include "ledger_folder.h"
#include "pidfd_info.h"
#include "render/text.h"

namespace cudaclean {
namespace {

constexpr size_t kMostPidfds = 256;  // the sweep needs descriptors too

// So the inspector and the report name the signal too. Returns the ledger's flags.
uint32_t write_signal(const ToSave& process) {
  const Descriptor file = Descriptor::open(process.ledger.c_str(), O_RDWR | O_NOFOLLOW);
  ledger::Header header{};
  if (pread(file.get(), &header, sizeof header, 0) != sizeof header) return 0;
  if (header.ending.how == ledger::End::kNone && WIFSIGNALED(process.wait_status.value_or(0))) {
    header.ending.how = ledger::End::kSignal;
    header.ending.status = WTERMSIG(process.wait_status.value_or(0));
    std::ignore =
        pwrite(file.get(), &header.ending, sizeof header.ending, offsetof(ledger::Header, ending));
  }
  return header.flags;
}

}  // namespace

JobEndings::JobEndings(std::string ledger_folder, std::string tag)
    : folder_(std::move(ledger_folder)), tag_(std::move(tag)) {}

void JobEndings::look() {
  find_new_ledgers();
  std::vector<ToSave> ended;
  for (auto at = watched_.begin(); at != watched_.end();) {
    auto& [name, process] = *at;
    const bool is_over = has_ended(name, process);
    if (is_over) ended.push_back({folder_ + "/" + name, true, process.wait_status});
    at = is_over ? watched_.erase(at) : std::next(at);
  }
  if (!ended.empty()) save(ended);
}

void JobEndings::note(int pid, int wait_status) {
  find_new_ledgers();
  for (auto& [name, process] : watched_) {
    if (process.pid == pid) process.wait_status = wait_status;
  }
}

void JobEndings::find_new_ledgers() {
  constexpr std::chrono::seconds kCoarsestFileTime(2);
  const Descriptor folder = Descriptor::open(folder_.c_str(), O_RDONLY | O_DIRECTORY);
  struct stat status {};
  if (fstat(folder.get(), &status) != 0 ||
      after(to_ns(status.st_mtim), kCoarsestFileTime) < listed_unix_ns_)
    return;
  listed_unix_ns_ = clock_ns(CLOCK_REALTIME);
  std::set<std::string> present;
  for_each_entry(folder, [&](const std::string& name) {
    if (!name.ends_with(ledger::kSuffix)) return;
    present.insert(name);
    if (!known_.contains(name) && !watched_.contains(name)) watch(name);
  });
  known_ = std::move(present);
}

void JobEndings::watch(const std::string& name) {
  std::vector<Problem> problems;
  const auto ledger = read_ledger_file(folder_ + "/" + name, geteuid(), problems, Depth::kHead);
  if (!ledger || !std::string_view(ledger->header.job).starts_with(tag_)) return;
  const ledger::Identity& owner = ledger->header.owner;
  if (owner.pid_namespace != own_pid_namespace() || !can_see_processes()) {
    if (ledger->has(ledger::kLockMarksLife)) watched_[name] = {};
    return;
  }
  Watched& process = watched_[name] = {owner.pid, owner.start_ticks};
  if (watched_.size() <= kMostPidfds) process.pidfd = open_pidfd(owner.pid);
  if (const auto stat = read_stat(owner.pid); stat && stat->start_ticks != owner.start_ticks)
    process.pidfd = Descriptor();
}

// A process that is dying has its status already, and the driver may keep it dying for long.
bool JobEndings::has_ended(const std::string& name, Watched& process) const {
  if (process.wait_status) return true;
  if (process.pid == 0)
    return !ledger::is_locked(Descriptor::open((folder_ + "/" + name).c_str(), O_RDONLY));
  const auto stat = read_stat(process.pid);
  if (!stat || stat->start_ticks != process.start_ticks) {
    process.wait_status = wait_status_by(process.pidfd.get());
    return true;
  }
  if (!stat->ended() && !is_dying(*stat)) return false;
  if (stat->exit_code != 0) process.wait_status = stat->exit_code;  // 0 may mean that it is hidden
  return true;
}

void JobEndings::save(const std::vector<ToSave>& ended) {
  constexpr std::chrono::seconds kLongestWait(2);
  for (const ToSave& process : ended) {
    // The shim has said so already.
    if ((write_signal(process) & ledger::kHistoryFailed) != 0) has_given_up_ = true;
  }
  if (has_given_up_) return;
  const std::string problem = save_in_time(ended, kLongestWait);
  has_given_up_ = !problem.empty();
  if (has_given_up_)
    tell("cannot keep this job's history: " + problem +
         ". Set CUDACLEAN_HISTORY to another folder, or to off");
}

}  // namespace cudaclean
