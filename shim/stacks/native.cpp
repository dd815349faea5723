#include "stacks/native.h"

#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <string>

#include "support/loaded_objects.h"
#include "support/next_symbol.h"

namespace cudaclean::stacks {
namespace {

std::atomic<int (*)(void**, int)> unw_backtrace{nullptr};

// unw_backtrace remembers the frame size at each return address, in a cache that nothing flushes.
// Other code at such an address would crash it. These are the objects that it has been through.
struct Visited {
  std::atomic<uintptr_t> start{0};
  std::atomic<size_t> name{0};
};
Visited visited[256];
std::atomic<bool> visited_others{false};

size_t name_of(const LoadedObject& object) { return std::hash<std::string_view>{}(object.path()); }

bool is_gone(const Visited& known) {
  if (known.start == 0) return false;
  const auto object = LoadedObject::containing(known.start.load());
  return !object || object->range().start != known.start || name_of(*object) != known.name;
}

// libunwind tests an address by writing a byte from it into a private pipe. A program that closes
// all descriptors and reuses their numbers would have its own files read and written. The three
// functions below replace libunwind's imports so that it needs no pipe.

int no_pipe(int* /*ends*/, int /*flags*/) {
  errno = ENOSYS;
  return -1;
}

ssize_t read_but_not_the_pipe(int descriptor, void* buffer, size_t bytes) {
  if (bytes != 1) return syscall(SYS_read, descriptor, buffer, bytes);
  errno = EAGAIN;
  return -1;
}

long syscall_but_not_on_the_pipe(long number, long a, long b, long c, long d, long e, long f) {
  if (number != SYS_write || c != 1) return syscall(number, a, b, c, d, e, f);
  // The kernel reads the signal set before it rejects the operation.
  const long word = b & ~7L;
  syscall(SYS_rt_sigprocmask, ~0, word, nullptr, 8);
  const bool readable = word != 0 && errno != EFAULT;
  errno = readable ? 0 : EFAULT;
  return readable ? 1 : -1;
}

bool take_away_the_pipe(const LoadedObject& library) {
  return library.redirect_import("pipe2", reinterpret_cast<void*>(&no_pipe)) >= 0 &&
         library.redirect_import("pipe", reinterpret_cast<void*>(&no_pipe)) >= 0 &&
         library.redirect_import("read", reinterpret_cast<void*>(&read_but_not_the_pipe)) >= 0 &&
         library.redirect_import("syscall",
                                 reinterpret_cast<void*>(&syscall_but_not_on_the_pipe)) >= 0;
}

// RTLD_LOCAL keeps its _Unwind_* functions from displacing the program's.
void* open_libunwind(std::string shim_path) {
  shim_path.erase(shim_path.rfind('/') + 1);
  for (const std::string& name :
       {shim_path + "cudaclean/libunwind.so.8", std::string("libunwind.so.8")}) {
    if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  return nullptr;
}

size_t compiler_backtrace(std::span<void*> frames) {
  struct Walk {
    std::span<void*> frames;
    size_t count = 0;
  } walk{frames};
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        auto* walk = static_cast<Walk*>(data);
        const uintptr_t address = _Unwind_GetIP(context);
        if (address == 0 || walk->count == walk->frames.size()) return _URC_END_OF_STACK;
        walk->frames[walk->count++] = reinterpret_cast<void*>(address);
        return _URC_NO_REASON;
      },
      &walk);
  return walk.count;
}

}  // namespace

void load_unwinder() {
  // libunwind takes a mutex in the last round of a thread's destructors, when ThreadSanitizer has
  // forgotten that thread and would crash.
  if (plain_dlsym(RTLD_DEFAULT, "__tsan_init") != nullptr) return;
  const auto self = LoadedObject::containing(&unw_backtrace);
  void* library = self ? open_libunwind(self->path()) : nullptr;
  void* backtrace = library != nullptr ? plain_dlsym(library, "unw_backtrace") : nullptr;
  const auto object = LoadedObject::containing(backtrace);
  // Threads may race to start. Only one may write to the library's imports.
  static std::atomic<bool> claimed{false};
  if (object && !claimed.exchange(true) && take_away_the_pipe(*object)) {
    unw_backtrace = reinterpret_cast<int (*)(void**, int)>(backtrace);
  }
  dlerror();
}

std::span<void*> capture_native(std::span<void*> frames) {
  size_t count = 0;
  if (const auto backtrace = unw_backtrace.load(std::memory_order_acquire)) {
    errno = 0;  // libunwind retries for as long as it finds EINTR there
    count =
        static_cast<size_t>(std::max(0, backtrace(frames.data(), static_cast<int>(frames.size()))));
  } else {
    count = compiler_backtrace(frames);
  }
  size_t first = 0;
  while (first < count && shim_range().contains(reinterpret_cast<uintptr_t>(frames[first])))
    ++first;
  return frames.subspan(first, count - first);
}

void note_unwound_through(const LoadedObject& object) {
  for (Visited& slot : visited) {
    uintptr_t start = 0;
    if (slot.start.compare_exchange_strong(start, object.range().start)) {
      slot.name = name_of(object);
      return;
    }
    if (start == object.range().start) return;
  }
  note_unwound_through_unknown();
}

void note_unwound_through_unknown() { visited_others = true; }

void forget_unloaded_code() {
  if (unw_backtrace.load() != nullptr &&
      (visited_others || std::ranges::any_of(visited, is_gone))) {
    unw_backtrace = nullptr;
  }
}

}  // namespace cudaclean::stacks
