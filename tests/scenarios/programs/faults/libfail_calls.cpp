// Preloaded behind the shim, it redirects the shim's own imports, so only the shim's calls fail.
//
// FAIL_CALL="NAME FIRST LAST" fails those calls of that name, counted from 1 over the process and
// its forks. A call through syscall() is named by its number. The file CALL_COUNTS holds a Count
// for each name.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <utility>

#include "support/loaded_objects.h"

namespace {

struct Import {
  const char* name;
  long failure = -1;
  int error = ENOMEM;
};
constexpr Import kImports[] = {
    {"syscall"},
    {"malloc", 0},
    {"calloc", 0},
    {"realloc", 0},
    {"aligned_alloc", 0},
    {"posix_memalign", ENOMEM},
    {"mmap"},
    {"mremap"},
    {"munmap"},
    {"madvise"},
    {"mprotect"},
    {"access"},
    {"stat"},
    {"fstat"},
    {"fstatat"},
    {"fstatfs"},
    {"readlink"},
    {"readlinkat"},
    {"realpath", 0},
    {"getcwd", 0},
    {"mkdir", -1, ENOSPC},
    {"fchmod", -1, EPERM},
    {"fcntl", -1, ENOLCK},
    {"dup3", -1, EBUSY},
    {"pread", -1, EIO},
    {"pwrite", -1, ENOSPC},
    {"posix_fallocate", ENOSPC},
    {"renameat", -1, ENOSPC},
    {"unlinkat", -1, EIO},
    {"getrlimit", -1, EPERM},
    {"prctl", -1, EPERM},
    {"getsid", -1, EPERM},
    {"sigtimedwait", -1, EINTR},
    {"__clone", -1, EAGAIN},
    {"pthread_create", EAGAIN},
    {"__register_atfork", ENOMEM},
    {"on_exit"},
    {"dlopen", 0},
};
constexpr size_t kSystemCalls = 512;

struct Count {
  char name[24];
  int calls;
  int failed;
};
constexpr size_t kCountBytes = (kSystemCalls + std::size(kImports)) * sizeof(Count);
Count* counts;
char wanted[sizeof Count::name];
int first;
int last;

using Call = long (*)(long, long, long, long, long, long, long);
Call originals[std::size(kImports)];

bool cannot_fail(long number) {
  return number == SYS_getpid || number == SYS_getppid || number == SYS_gettid ||
         number == SYS_exit_group || number == SYS_rt_sigprocmask || number == SYS_futex;
}

bool is_due(Count& count) {
  const int number = __atomic_add_fetch(&count.calls, 1, __ATOMIC_RELAXED);
  if (number < first || number > last || std::strcmp(count.name, wanted) != 0) return false;
  __atomic_add_fetch(&count.failed, 1, __ATOMIC_RELAXED);
  return true;
}

// All of these take only integers and pointers.
template <size_t kIndex>
long stand_in(long a, long b, long c, long d, long e, long f, long g) {
  constexpr bool kByNumber = kIndex == 0;
  if ((kByNumber && cannot_fail(a)) ||
      !is_due(counts[kByNumber ? static_cast<size_t>(a) : kSystemCalls + kIndex])) {
    return originals[kIndex](a, b, c, d, e, f, g);
  }
  if (kByNumber && a == SYS_close) close(static_cast<int>(b));  // Linux does, whatever it returns
  errno = kImports[kIndex].error;
  return kImports[kIndex].failure;
}

void redirect(const cudaclean::LoadedObject& shim, size_t index, Call replacement) {
  const char* name = kImports[index].name;
  std::strcpy(counts[kSystemCalls + index].name, name);
  originals[index] = reinterpret_cast<Call>(dlsym(RTLD_NEXT, name));
  if (shim.redirect_import(name, reinterpret_cast<void*>(replacement)) < 0) std::abort();
}

[[gnu::constructor]] void take_over() {
  const auto shim = cudaclean::LoadedObject::named("libcudaclean.so");
  const int file = open(std::getenv("CALL_COUNTS"), O_RDWR | O_CREAT | O_TRUNC, 0600);
  if (!shim || ftruncate(file, kCountBytes) != 0) std::abort();
  counts =
      static_cast<Count*>(mmap(nullptr, kCountBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  if (const char* fault = std::getenv("FAIL_CALL")) {
    if (std::sscanf(fault, "%23s %d %d", wanted, &first, &last) != 3) std::abort();
  }
  for (size_t number = 0; number < kSystemCalls; ++number) {
    std::snprintf(counts[number].name, sizeof Count::name, "%zu", number);
  }
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    (redirect(*shim, kIndex, stand_in<kIndex>), ...);
  }
  (std::make_index_sequence<std::size(kImports)>());
}

}  // namespace
