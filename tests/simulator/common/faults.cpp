#include "common/faults.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "common/settings.h"

namespace cudasim {
namespace {

struct Fault {
  std::string name;
  std::string action;
  uint64_t argument = 0;
  uint64_t nth = 0;  // 0 means every call.
  int gpu = kNoGpu;
  uint64_t calls = 0;
};

// A mistyped fault would let a test pass without testing anything, so it ends the program.
Fault ParseFault(const std::string& text) {
  const auto number_after = [&](char mark, int64_t otherwise) -> int64_t {
    const size_t at = text.find(mark);
    return at == std::string::npos ? otherwise : Number(text.substr(at + 1));
  };
  const size_t equals = text.find('=');
  Fault fault;
  fault.name = text.substr(0, equals);
  fault.action = text.substr(equals + 1, text.find_first_of(":@#") - equals - 1);
  fault.argument = number_after(':', 0);
  fault.nth = number_after('@', 0);
  fault.gpu = number_after('#', kNoGpu);
  const bool valid = fault.action == "hang" || fault.action == "crash" || fault.action == "sleep" ||
                     (fault.action == "error" && fault.argument != 0);
  if (equals == std::string::npos || !valid) {
    std::fprintf(stderr, "cudasim: bad fault \"%s\". Write NAME=error:N, sleep:MS, hang or crash\n",
                 text.c_str());
    _exit(2);
  }
  return fault;
}

// Never destroyed: calls arrive from exit handlers too.
std::vector<Fault>& Faults() {
  static auto* faults = [] {
    auto* parsed = new std::vector<Fault>;
    for (const auto& text : ListSetting("CUDASIM_FAULTS")) parsed->push_back(ParseFault(text));
    return parsed;
  }();
  return *faults;
}

void Sleep(uint64_t milliseconds) {
  timespec left = {time_t(milliseconds / 1000), long(milliseconds % 1000 * 1000000)};
  while (nanosleep(&left, &left) != 0) {
  }
}

// A true fault, which unlike raise() cannot be blocked or returned from.
void Crash() {
  void* page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *static_cast<volatile char*>(page) = 0;
}

void WriteTrace(const char* name, unsigned long long number) {
  static const auto* path = new std::string(Setting("CUDASIM_TRACE"));
  if (path->empty()) return;
  // Opened for each line, so that tracing adds no descriptor to the program.
  const int saved_errno = errno;
  const int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC;
  if (const int fd = syscall(SYS_openat, AT_FDCWD, path->c_str(), flags, 0666); fd >= 0) {
    char line[128];
    const int length = std::snprintf(line, sizeof line, "%d %s %llu\n", getpid(), name, number);
    syscall(SYS_write, fd, line, length);
    syscall(SYS_close, fd);
  }
  errno = saved_errno;
}

}  // namespace

std::string_view BaseName(std::string_view name) { return name.substr(0, name.find('_')); }

int Inject(const char* name, int gpu) {
  int error = 0;
  for (Fault& fault : Faults()) {
    if (fault.name != name && fault.name != BaseName(name)) continue;
    if (fault.gpu != kNoGpu && fault.gpu != gpu) continue;
    const uint64_t call = ++std::atomic_ref(fault.calls);
    if (fault.nth != 0 && fault.nth != call) continue;
    if (fault.action == "error") error = fault.argument;
    if (fault.action == "sleep") Sleep(fault.argument);
    if (fault.action == "crash") Crash();
    while (fault.action == "hang") pause();
  }
  return error;
}

int Trace(const char* name, int result) {
  WriteTrace(name, result);
  return result;
}

void TraceRequest(uint64_t bytes) { WriteTrace("asked", bytes); }

}  // namespace cudasim
