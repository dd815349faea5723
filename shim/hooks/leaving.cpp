// The C library's ways for a program to leave that its forked children must not take for a kill.
// They may be called from signal handlers and vfork children.
#include <alloca.h>
#include <unistd.h>

#include <cstdarg>

#include "ending/exit.h"
#include "orphans/witness.h"
#include "support/next_symbol.h"

#define CUDACLEAN_PUBLIC extern "C" [[gnu::visibility("default")]]

using cudaclean::Next;
using cudaclean::orphans::testify;
using cudaclean::orphans::Testimony;

namespace {

using Words = char* const*;

Next<int(const char*, Words, Words)> next_execve("execve");
Next<int(const char*, Words, Words)> next_execvpe("execvpe");
Next<int(const char*, Words)> next_execv("execv");
Next<int(const char*, Words)> next_execvp("execvp");
Next<int(int, Words, Words)> next_fexecve("fexecve");
Next<int(int, int)> next_daemon("daemon");
Next<void(int)> next_exit("exit");

// dlsym is not safe in a signal handler or a vfork child, so these must not wait for their use.
[[gnu::constructor]] void find_exec_functions() {
  next_execve.get();
  next_execvpe.get();
  next_execv.get();
  next_execvp.get();
  next_fexecve.get();
}

template <class Function, class... Arguments>
int leave_by(Next<Function>& next, Arguments... arguments) {
  const Testimony before = testify(Testimony::kReplaced);
  const int result = next.get()(arguments...);
  testify(before);
  return result;
}

// Calls `run` with a null-terminated list as an array. `rest` is then just past the null.
template <class Run>
int with_array(const char* first, va_list& rest, Run run) {
  va_list counted;
  va_copy(counted, rest);
  size_t count = 1;
  for (const char* word = first; word != nullptr; word = va_arg(counted, const char*)) ++count;
  va_end(counted);
  auto** words = static_cast<char**>(alloca(count * sizeof(char*)));
  words[0] = const_cast<char*>(first);
  for (size_t at = 1; at < count; ++at) words[at] = va_arg(rest, char*);
  return run(words);
}

}  // namespace

CUDACLEAN_PUBLIC int execve(const char* path, Words words, Words environment) noexcept {
  return leave_by(next_execve, path, words, environment);
}

CUDACLEAN_PUBLIC int execvpe(const char* file, Words words, Words environment) noexcept {
  return leave_by(next_execvpe, file, words, environment);
}

CUDACLEAN_PUBLIC int fexecve(int descriptor, Words words, Words environment) noexcept {
  return leave_by(next_fexecve, descriptor, words, environment);
}

CUDACLEAN_PUBLIC int execv(const char* path, Words words) noexcept {
  return leave_by(next_execv, path, words);
}

CUDACLEAN_PUBLIC int execvp(const char* file, Words words) noexcept {
  return leave_by(next_execvp, file, words);
}

CUDACLEAN_PUBLIC int execl(const char* path, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result =
      with_array(first, rest, [&](Words words) { return leave_by(next_execv, path, words); });
  va_end(rest);
  return result;
}

CUDACLEAN_PUBLIC int execlp(const char* file, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result =
      with_array(first, rest, [&](Words words) { return leave_by(next_execvp, file, words); });
  va_end(rest);
  return result;
}

CUDACLEAN_PUBLIC int execle(const char* path, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(first, rest, [&](Words words) {
    return leave_by(next_execve, path, words, va_arg(rest, Words));
  });
  va_end(rest);
  return result;
}

// Its parent leaves by a call inside the C library, which we would not see.
CUDACLEAN_PUBLIC int daemon(int keep_folder, int keep_streams) noexcept {
  cudaclean::orphans::prepare_witness();
  return leave_by(next_daemon, keep_folder, keep_streams);
}

// Not declared as exit(), which never returns: so it ends in a jump, and the program's exit
// handlers have no frame of ours beneath them.
CUDACLEAN_PUBLIC void exit_of_program(int status) asm("exit");
void exit_of_program(int status) {
  cudaclean::ending::note_exit_begun(status);
  next_exit.get()(status);
}
