#include "job/signals.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "event.h"

namespace cudaclean {
namespace {

// A service manager or a scheduler signals a job's processes one by one.
constexpr std::chrono::milliseconds kTimeToReachAll(20);

sigset_t signals_to_take() {
  sigset_t taken;
  sigfillset(&taken);
  for (const int own : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) sigdelset(&taken, own);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN)
      sigdelset(&taken, number);
  }
  return taken;
}

bool take_pending(int signal) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  const timespec now{};
  return sigtimedwait(&one, nullptr, &now) == signal;
}

}  // namespace

bool may_end_job(int signal) {
  return signal == SIGTERM || signal == SIGHUP || signal == SIGINT || signal == SIGQUIT;
}

JobSignals::JobSignals() {
  const struct sigaction by_default {};  // were it ignored, no child's status could be had
  sigaction(SIGCHLD, &by_default, &on_child_before_);
  const sigset_t taken = signals_to_take();
  sigprocmask(SIG_BLOCK, &taken, &mask_before_);
  signals_ = Descriptor(signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_) throw std::system_error(errno, std::generic_category(), "cannot read signals");
  start_witness();
}

JobSignals::~JobSignals() {
  to_witness_ = Channel();
  if (witness_ > 0 && waitpid(witness_, nullptr, WNOHANG) == 0) {
    kill(witness_, SIGKILL);
    waitpid(witness_, nullptr, 0);
  }
  while (read()) continue;  // they were meant for the job, which is over
  restore();
}

void JobSignals::restore() const {
  sigaction(SIGCHLD, &on_child_before_, nullptr);
  sigprocmask(SIG_SETMASK, &mask_before_, nullptr);
}

void JobSignals::start_witness() {
  auto [ours, theirs] = Channel::make();
  witness_ = fork();
  if (witness_ != 0) {
    to_witness_ = std::move(ours);
    return;
  }
  ours = Channel();
  prctl(PR_SET_NAME, "job-witness");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  while (const auto signal = theirs.receive<int>()) theirs.send(take_pending(*signal));
  _exit(0);
}

bool JobSignals::witness_has(int signal) {
  if (!to_witness_.send(signal)) return false;
  if (is_readable_within(to_witness_.get(), std::chrono::seconds(2)))
    return to_witness_.receive<bool>().value_or(false);
  to_witness_ = Channel();  // its late answer would be taken for the next one
  return false;
}

std::optional<SignalNews> JobSignals::read() {
  for (signalfd_siginfo info{}; ::read(signals_.get(), &info, sizeof info) == sizeof info;) {
    const int number = static_cast<int>(info.ssi_signo);
    if (number == SIGCHLD) {
      while (getpid() == 1 && waitpid(-1, nullptr, WNOHANG) > 0) continue;
      continue;
    }
    if (number == SIGPIPE && static_cast<int>(info.ssi_pid) == getpid()) continue;  // our own write
    const bool typed =
        info.ssi_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT || number == SIGWINCH);
    if (!typed) sleep_for(kTimeToReachAll);
    return SignalNews{.number = number,
                      .sender = static_cast<int>(info.ssi_pid),
                      .typed = typed,
                      .to_group = witness_has(number) || typed};
  }
  return std::nullopt;
}

}  // namespace cudaclean
