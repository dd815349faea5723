#include "observe/child_process.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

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

// With SIGCHLD ignored, as a parent may leave it, the kernel discards a child's status.
class KeepChildStatus {
 public:
  KeepChildStatus() {
    struct sigaction now {};
    was_ignored_ = sigaction(SIGCHLD, nullptr, &now) == 0 && now.sa_handler == SIG_IGN;
    if (was_ignored_) signal(SIGCHLD, SIG_DFL);
  }
  KeepChildStatus(const KeepChildStatus&) = delete;
  KeepChildStatus& operator=(const KeepChildStatus&) = delete;
  ~KeepChildStatus() {
    if (was_ignored_) signal(SIGCHLD, SIG_IGN);
  }

 private:
  bool was_ignored_;
};

}  // namespace

ChildAnswer ask_child(std::chrono::nanoseconds timeout,
                      const std::function<void(const Send&)>& work) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  const Descriptor from_child(ends[0]);
  Descriptor to_parent(ends[1]);
  const KeepChildStatus keep_status;
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child == 0) be_child(to_parent.get(), work);
  to_parent = Descriptor();

  ChildAnswer answer;
  for (const Deadline deadline(timeout);;) {
    answer.timed_out = deadline.passed();
    if (answer.timed_out) break;
    pollfd ready{from_child.get(), POLLIN, 0};
    const timespec left = to_timespec(deadline.left());
    if (ppoll(&ready, 1, &left, nullptr) <= 0) continue;
    char buffer[4096];
    const ssize_t size = read(from_child.get(), buffer, sizeof buffer);
    if (size == 0) break;
    if (size > 0) answer.bytes.append(buffer, static_cast<size_t>(size));
  }
  if (answer.timed_out) kill(child, SIGKILL);
  int status = 0;
  for (const Deadline deadline(milliseconds(500)); waitpid(child, &status, WNOHANG) == 0;) {
    if (deadline.passed()) {
      if (answer.timed_out) answer.unkillable_pid = child;
      break;
    }
    sleep_for(std::chrono::microseconds(200));
  }
  answer.crashed = !answer.timed_out && status != 0;
  return answer;
}

}  // namespace cudaclean
