// The C library's ways for a program to leave that its forked children must not take for a kill.
// They may be called from signal handlers and vfork children.
#include <alloca.h>
#include <unistd.h>

#include <cstdarg>

#include "ending/ending.h"
#include "orphans/witness.h"
#include "support/next_symbol.h"

using cudaclean::orphans::testify;
using cudaclean::orphans::Testimony;

namespace {

using Words = char* const*;

template <class Function, class... Arguments>
int leave_by(Function next, Arguments... arguments) {
  const Testimony before = testify(Testimony::kReplaced);
  const int result = next(arguments...);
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
  return leave_by(CUDACLEAN_NEXT(execve), path, words, environment);
}

CUDACLEAN_PUBLIC int execvpe(const char* file, Words words, Words environment) noexcept {
  return leave_by(CUDACLEAN_NEXT(execvpe), file, words, environment);
}

CUDACLEAN_PUBLIC int fexecve(int descriptor, Words words, Words environment) noexcept {
  return leave_by(CUDACLEAN_NEXT(fexecve), descriptor, words, environment);
}

CUDACLEAN_PUBLIC int execv(const char* path, Words words) noexcept {
  return leave_by(CUDACLEAN_NEXT(execv), path, words);
}

CUDACLEAN_PUBLIC int execvp(const char* file, Words words) noexcept {
  return leave_by(CUDACLEAN_NEXT(execvp), file, words);
}

CUDACLEAN_PUBLIC int execl(const char* path, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(
      first, rest, [&](Words words) { return leave_by(CUDACLEAN_NEXT(execv), path, words); });
  va_end(rest);
  return result;
}

CUDACLEAN_PUBLIC int execlp(const char* file, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(
      first, rest, [&](Words words) { return leave_by(CUDACLEAN_NEXT(execvp), file, words); });
  va_end(rest);
  return result;
}

CUDACLEAN_PUBLIC int execle(const char* path, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(first, rest, [&](Words words) {
    return leave_by(CUDACLEAN_NEXT(execve), path, words, va_arg(rest, Words));
  });
  va_end(rest);
  return result;
}

// Its parent leaves by a call inside the C library, which we would not see.
CUDACLEAN_PUBLIC int daemon(int keep_folder, int keep_streams) noexcept {
  cudaclean::orphans::prepare_witness();
  return leave_by(CUDACLEAN_NEXT(daemon), keep_folder, keep_streams);
}

// Not declared as exit(), which never returns: so it ends in a jump, and the program's exit
// handlers have no frame of ours beneath them.
CUDACLEAN_PUBLIC void exit_of_program(int status) asm("exit");
void exit_of_program(int status) {
  cudaclean::ending::the_ending.note_exit_begun(status);
  reinterpret_cast<void (*)(int)>(cudaclean::NextSymbol<"exit">::get())(status);
}
