#include "support/own_thread.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "files.h"

namespace cudaclean {
namespace {

uint64_t limit_of_cgroups() {
  uint64_t lowest = UINT64_MAX;
  char buffer[1024];
  for_each_line(Descriptor::open("/proc/self/cgroup", O_RDONLY), buffer,
                [&](std::string_view path) {
                  take_until(path, ':');
                  const std::string_view controller = take_until(path, ':');  // empty in version 2
                  if (!controller.empty() && controller != "pids") return;
                  for (;; path = path.substr(0, path.rfind('/'))) {
                    char number[32];
                    const ShortText<1024> file("/sys/fs/cgroup/", controller, path, "/pids.max");
                    if (const uint64_t most = leading_number(read_start(file.c_str(), number)))
                      lowest = std::min(lowest, most);
                    if (!path.starts_with('/')) return;
                  }
                });
  return lowest;
}

}  // namespace

bool start_own_thread(void* (*run)(void*), void* argument) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error == 0) pthread_detach(thread);
  return error == 0;
}

uint64_t task_limit() {
  static const uint64_t of_cgroups = limit_of_cgroups();  // forked children do not read it again
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NPROC, &limit);
  return std::min<uint64_t>(of_cgroups, limit.rlim_cur);
}

}  // namespace cudaclean
