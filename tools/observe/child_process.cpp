#include "observe/child_process.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <system_error>

#include "event.h"
#include "files.h"

namespace cudaclean {
namespace {

using std::chrono::milliseconds;

// A child stuck in the driver must not keep our caller's pipes, or our locks, open.
[[noreturn]] void be_child(int answer, const std::function<void(const Send&)>& work) {
  prctl(PR_SET_NAME, kProbeName);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  answer = fcntl(answer, F_DUPFD, 3);
  const int null = Descriptor::open("/dev/null", O_RDWR).release();
  for (const int stream : {0, 1, 2}) dup2(null, stream);
  const Descriptor listing = Descriptor::open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
  for_each_entry(listing, [&](const char* name) {
    const int number = leading_number<int>(name);
    if (number > 2 && number != answer && number != listing.get()) close(number);
  });
  try {
    work([answer](const void* data, size_t bytes) {
      if (write(answer, data, bytes) != static_cast<ssize_t>(bytes)) _exit(1);
    });
  } catch (const std::exception&) {
    _exit(1);
  }
  _exit(0);
}

}  // namespace

AskedChild::KeepChildStatus::KeepChildStatus() {
  struct sigaction now {};
  was_ignored_ = sigaction(SIGCHLD, nullptr, &now) == 0 && now.sa_handler == SIG_IGN;
  if (was_ignored_) signal(SIGCHLD, SIG_DFL);
}

AskedChild::KeepChildStatus::~KeepChildStatus() {
  if (was_ignored_) signal(SIGCHLD, SIG_IGN);
}

AskedChild::AskedChild(const std::function<void(const Send&)>& work) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  from_child_ = Descriptor(ends[0]);
  const Descriptor to_parent(ends[1]);
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (pid_ == 0) be_child(to_parent.get(), work);
}

bool AskedChild::wait(std::chrono::nanoseconds time) {
  for (const Deadline deadline(time); from_child_;) {
    pollfd ready{from_child_.get(), POLLIN, 0};
    const timespec left = to_timespec(std::max(deadline.left(), {}));
    if (ppoll(&ready, 1, &left, nullptr) <= 0) {
      if (deadline.passed()) return false;
      continue;
    }
    char buffer[4096];
    const ssize_t size = read(from_child_.get(), buffer, sizeof buffer);
    if (size == 0) from_child_ = Descriptor();
    if (size > 0) answer_.bytes.append(buffer, static_cast<size_t>(size));
  }
  return true;
}

const ChildAnswer& AskedChild::finish() {
  const int child = std::exchange(pid_, 0);
  if (child == 0) return answer_;
  answer_.timed_out = !wait({});
  if (answer_.timed_out) kill(child, SIGKILL);
  int status = 0;
  for (const Deadline deadline(milliseconds(500)); waitpid(child, &status, WNOHANG) == 0;) {
    if (deadline.passed()) {
      if (answer_.timed_out) answer_.unkillable_pid = child;
      break;
    }
    sleep_for(std::chrono::microseconds(200));
  }
  answer_.crashed = !answer_.timed_out && status != 0;
  return answer_;
}

ChildAnswer ask_child(std::chrono::nanoseconds timeout,
                      const std::function<void(const Send&)>& work) {
  AskedChild child(work);
  child.wait(timeout);
  return child.finish();
}

}  // namespace cudaclean
