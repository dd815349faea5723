// The C library functions that we stand in front of. Each passes the call on, and tells the
// lifecycle what it needs to know. Most may be called from signal handlers and vfork children.
#undef _FORTIFY_SOURCE  // it would define open() inline

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdarg>

#include "ending/exit.h"
#include "ending/signals.h"
#include "fork/device_files.h"
#include "stacks/capture.h"
#include "support/next_symbol.h"

#define CUDACLEAN_PUBLIC extern "C" [[gnu::visibility("default")]]

using cudaclean::Next;
namespace ending = cudaclean::ending;
namespace forks = cudaclean::forks;

namespace {

using Open = int(const char*, int, ...);
using Signal = sighandler_t(int, sighandler_t);

Next<Open> next_open("open");
Next<Open> next_open64("open64");
Next<Signal> next_signal("signal");
Next<Signal> next_sysv_signal("__sysv_signal");
Next<Signal> next_sigset("sigset");
Next<int(pid_t, int)> next_kill("kill");
Next<int(pid_t, int)> next_killpg("killpg");
Next<int(pid_t, int, sigval)> next_sigqueue("sigqueue");
Next<void(int)> next_exit("_exit");
Next<int(void*)> next_dlclose("dlclose");
Next<int(void (*)(void*), void*, void*)> next_atexit("__cxa_atexit");

// dlsym is not safe in a signal handler, so these must not wait for their first use.
[[gnu::constructor]] void find_signal_safe_functions() {
  next_open.get();
  next_open64.get();
  next_signal.get();
  next_sysv_signal.get();
  next_sigset.get();
  next_kill.get();
  next_killpg.get();
  next_sigqueue.get();
  next_exit.get();
  ending::real_sigaction.get();
}

int open_and_note(Open* real, const char* path, int flags, va_list rest, const void* caller) {
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const int descriptor = real(path, flags, has_mode ? va_arg(rest, mode_t) : 0);
  if (descriptor >= 0) forks::note_open(descriptor, path, caller);
  return descriptor;
}

}  // namespace

CUDACLEAN_PUBLIC int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int result = open_and_note(next_open.get(), path, flags, rest, __builtin_return_address(0));
  va_end(rest);
  return result;
}

CUDACLEAN_PUBLIC int open64(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int result =
      open_and_note(next_open64.get(), path, flags, rest, __builtin_return_address(0));
  va_end(rest);
  return result;
}

CUDACLEAN_PUBLIC int sigaction(int signal, const struct sigaction* action,
                               struct sigaction* previous) noexcept {
  return ending::program_sigaction(signal, action, previous);
}

CUDACLEAN_PUBLIC sighandler_t signal(int signal, sighandler_t handler) noexcept {
  return ending::program_signal(next_signal.get(), signal, handler);
}

// What signal() is in strict ISO C programs.
CUDACLEAN_PUBLIC sighandler_t __sysv_signal(int signal, sighandler_t handler) noexcept {  // NOLINT
  return ending::program_signal(next_sysv_signal.get(), signal, handler);
}

// The older names would otherwise show the program our handler.
CUDACLEAN_PUBLIC sighandler_t sysv_signal(int signal, sighandler_t handler) noexcept {
  return ending::program_signal(next_sysv_signal.get(), signal, handler);
}

CUDACLEAN_PUBLIC sighandler_t bsd_signal(int signal, sighandler_t handler) noexcept {
  return ending::program_signal(next_signal.get(), signal, handler);
}

CUDACLEAN_PUBLIC sighandler_t ssignal(int signal, sighandler_t handler) noexcept {
  return ending::program_signal(next_signal.get(), signal, handler);
}

CUDACLEAN_PUBLIC sighandler_t sigset(int signal, sighandler_t handler) noexcept {
  return ending::program_signal(next_sigset.get(), signal, handler);
}

CUDACLEAN_PUBLIC int kill(pid_t pid, int signal) noexcept {
  const int result = next_kill.get()(pid, signal);
  if (result == 0) ending::after_kill(pid, signal);
  return result;
}

CUDACLEAN_PUBLIC int killpg(pid_t group, int signal) noexcept {
  const int result = next_killpg.get()(group, signal);
  if (result == 0) ending::after_kill(-group, signal);
  return result;
}

CUDACLEAN_PUBLIC int sigqueue(pid_t pid, int signal, const sigval value) noexcept {
  const int result = next_sigqueue.get()(pid, signal, value);
  if (result == 0) ending::after_kill(pid, signal);
  return result;
}

CUDACLEAN_PUBLIC void _exit(int status) {
  ending::note_immediate_exit(status);
  next_exit.get()(status);
  __builtin_unreachable();
}

CUDACLEAN_PUBLIC void _Exit(int status) noexcept { _exit(status); }

CUDACLEAN_PUBLIC int dlclose(void* handle) noexcept {
  const int result = next_dlclose.get()(handle);
  cudaclean::stacks::note_library_unloaded();
  return result;
}

CUDACLEAN_PUBLIC int __cxa_atexit(void (*handler)(void*), void* argument, void* owner) {  // NOLINT
  ending::note_exit_handler_added(owner);
  return next_atexit.get()(handler, argument, owner);
}

// AddressSanitizer refuses to start behind any preloaded library, in case that one replaces malloc.
CUDACLEAN_PUBLIC const char* __asan_default_options() {  // NOLINT
  return "verify_asan_link_order=0";
}
