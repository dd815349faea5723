// A child with no exit signal is hidden from wait(), but exec makes it an ordinary one again. So a
// go-between that never execs is the command's parent.
//
// Both share the program's memory, which spares it a fork, and the calling thread's errno. They run
// with every signal blocked, allocate nothing, and call no function that anyone interposes.
#include "tracking/unseen_child.h"

#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <iterator>
#include <new>

#include "event.h"
#include "files.h"
#include "identity.h"
#include "support/host_state.h"

// glibc's other name for clone(), which sanitizers do not mistake for a fork.
extern "C" int __clone(int (*run)(void*), void* stack, int flags, void* argument, ...);  // NOLINT

namespace cudaclean::tracking {

// It lies in a new mapping, so its arrays need no clearing.
struct Errand {
  Errand(const char* const* words, const char* const* environment, std::chrono::nanoseconds limit)
      : words(words), environment(environment), deadline(limit) {}

  const char* const* words;
  const char* const* environment;
  Deadline deadline;
  pid_t program = getpid();
  long go_between = 0;
  int pipe[2] = {};
  size_t size = 0;
  bool complete = false;
  bool left_no_child = true;
  char text[16U << 10];
  alignas(16) char stacks[2][64U << 10];
};

namespace {

using std::chrono::milliseconds;

constexpr milliseconds kTimeToDie(100);
constexpr std::chrono::microseconds kBetweenLooks(300);

bool end_with_parent(long parent) {
  return syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL) == 0 && syscall(SYS_getppid) == parent;
}

bool close_every_descriptor() {
#ifdef SYS_close_range
  if (syscall(SYS_close_range, 0, ~0U, 0) == 0) return true;
#endif
  const Descriptor listing = Descriptor::open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
  return for_each_entry(listing, [&](const char* name) {
    if (const int number = leading_number<int>(name); number != listing.get())
      syscall(SYS_close, number);
  });
}

int be_command(void* argument) {
  const Errand& errand = *static_cast<Errand*>(argument);
  if (end_with_parent(errand.go_between) &&
      syscall(SYS_dup3, errand.pipe[1], STDOUT_FILENO, 0) >= 0) {
    syscall(SYS_execve, errand.words[0], errand.words, errand.environment);
  }
  return 127;
}

// False if the time or the room ran out first.
bool read_to_end(Errand& errand) {
  while (errand.size < sizeof errand.text) {
    const auto left = errand.deadline.left();
    timespec timeout = to_timespec(left);
    pollfd ready{errand.pipe[0], POLLIN, 0};
    if (left.count() <= 0 || syscall(SYS_ppoll, &ready, 1, &timeout, nullptr, 0) <= 0) break;
    const long size =
        syscall(SYS_read, ready.fd, errand.text + errand.size, sizeof errand.text - errand.size);
    if (size <= 0) return size == 0;
    errand.size += static_cast<size_t>(size);
  }
  return false;
}

int be_go_between(void* argument) {
  Errand& errand = *static_cast<Errand*>(argument);
  syscall(SYS_prctl, PR_SET_NAME, kGoBetweenName);
  if (!end_with_parent(errand.program) || !close_every_descriptor()) return 1;
  errand.go_between = syscall(SYS_getpid);
  syscall(SYS_setsid);
  // The command's orphans must not fall to a program that is PID 1.
  syscall(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1);
  const uint64_t default_action[4] = {};
  syscall(SYS_rt_sigaction, SIGCHLD, default_action, nullptr, sizeof(uint64_t));
  for (int stream = 0; stream < 3; ++stream) {
    if (syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR) != stream) return 1;
  }
  if (syscall(SYS_pipe2, errand.pipe, O_CLOEXEC) != 0) return 1;
  errand.left_no_child = false;
  const int command = __clone(be_command, std::end(errand.stacks[1]), CLONE_VM | SIGCHLD, &errand);
  if (command < 0) return 1;
  syscall(SYS_close, errand.pipe[1]);
  if (!read_to_end(errand)) syscall(SYS_kill, command, SIGKILL);
  for (const Deadline deadline(errand.deadline.left() + kTimeToDie); !deadline.passed();) {
    int status = 0;
    const long ended = syscall(SYS_wait4, -1, &status, WNOHANG, nullptr);
    errand.left_no_child = ended < 0;
    if (ended < 0) break;
    if (ended == command) errand.complete = status == 0;
    if (ended == 0) sleep_for(kBetweenLooks);
  }
  return 0;
}

}  // namespace

UnseenChild::UnseenChild(const char* const* words, const char* const* environment,
                         std::chrono::nanoseconds limit) {
  constexpr uint64_t kSetuidSignal = uint64_t{1} << (33 - 1);  // see ending/hold.cpp
  void* room =
      mmap(nullptr, sizeof(Errand), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return;
  errand_ = new (room) Errand(words, environment, limit);
  // Blocked throughout: a handler that jumped away would leave the children behind.
  const uint64_t mask = set_signal_mask(~uint64_t{0});
  const int child = __clone(be_go_between, std::end(errand_->stacks[0]), CLONE_VM, errand_);
  set_signal_mask(mask | ~kSetuidSignal);
  const Deadline deadline(limit + 2 * kTimeToDie);
  while (child > 0 && syscall(SYS_wait4, child, nullptr, WNOHANG | __WCLONE, nullptr) == 0) {
    if (deadline.passed()) {
      syscall(SYS_kill, child, SIGKILL);
      sleep_for(kTimeToDie);
      syscall(SYS_wait4, child, nullptr, WNOHANG | __WCLONE, nullptr);
      break;
    }
    sleep_for(kBetweenLooks);
  }
  set_signal_mask(mask);
  timed_out_ = !errand_->complete && errand_->deadline.passed();
  is_left_behind_ = child > 0 && !errand_->left_no_child;
}

// If the go-between was killed, its child may still be on one of those stacks.
UnseenChild::~UnseenChild() {
  if (errand_ != nullptr && !is_left_behind_) munmap(errand_, sizeof(Errand));
}

std::string_view UnseenChild::text() const {
  return errand_ != nullptr ? std::string_view(errand_->text, errand_->size) : "";
}

bool UnseenChild::is_complete() const { return errand_ != nullptr && errand_->complete; }

}  // namespace cudaclean::tracking
