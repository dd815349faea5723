// Usage: heap_user [wait|terminate|overflow|leak|null]. Threads use the heap until the very end,
// and a forked child leaves by exit().
#include <glob.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <string_view>
#include <thread>

#include "program.h"

namespace {

std::atomic<int> rounds{0};

void churn() {
  for (size_t size = 1;; size = size * 7 % 100003) {
    operator delete(operator new(size));
    for (int step = 0; step < 20; ++step) ++rounds;
  }
}

// A sanitizer's locks stay taken in a child that is forked while a thread starts.
bool other_threads_sleep() {
  glob_t threads{};
  glob("/proc/self/task/*/stat", 0, nullptr, &threads);
  size_t sleeping = 0;
  for (size_t at = 0; at < threads.gl_pathc; ++at) {
    FILE* file = fopen(threads.gl_pathv[at], "r");
    if (file == nullptr) continue;
    char text[64] = {};
    if (fgets(text, sizeof text, file) != nullptr && strstr(text, ") S ") != nullptr) ++sleeping;
    fclose(file);
  }
  const bool all = sleeping + 1 == threads.gl_pathc;
  globfree(&threads);
  return all;
}

void make_mistake(std::string_view mistake) {
  // NOLINTBEGIN: these are for the sanitizer to find.
  char* volatile block = static_cast<char*>(malloc(24));
  if (mistake == "overflow") block[24] = 1;
  if (mistake != "leak") free(block);
  block = nullptr;
  if (mistake == "null") *block = 1;
  // NOLINTEND
}

}  // namespace

extern "C" void halfway() { say("halfway"); }

int main(int count, char** words) {
  const std::string_view mode = count > 1 ? words[1] : "";
  start_cuda();
  CUdeviceptr memory = 0;
  MUST(cuMemAlloc(&memory, MIB));
  while (!other_threads_sleep()) usleep(1000);
  if (fork() == 0) exit(4);
  int status = 0;
  wait(&status);
  printf("child %d\n", WEXITSTATUS(status));
  halfway();
  std::thread(make_mistake, mode).join();
  for (int thread = 0; thread < 3; ++thread) std::thread(churn).detach();
  while (rounds < 20000) std::this_thread::yield();
  say("ready");
  if (mode == "wait") wait_for_test();
  if (mode == "terminate") raise(SIGTERM);
  return 3;
}
