// Keeps the processes of a job where `cudaclean check` sees them, although the job clears or
// filters its environment. Outside such a job, nothing here has any effect.
#pragma once

#include <alloca.h>

#include <cstddef>
#include <string>

namespace cudaclean::under_check {

// Whether this process is one of such a job.
bool is_on();

// The value that a CUDACLEAN_* variable had when this program started, or null.
const char* first_value(const char* name);

// How much room complete() needs; 0 if the environment lacks nothing. It may be null.
size_t room_to_complete(char* const* environment);
// The environment with the shim, and with the settings that it lacks.
char* const* complete(char* const* environment, void* room, size_t bytes);

// Calls `run` with the environment for a new program. Safe in signal handlers and vfork children.
template <class Run>
int with_shim(char* const* environment, Run run) {
  const size_t bytes = room_to_complete(environment);
  return run(bytes == 0 ? environment : complete(environment, alloca(bytes), bytes));
}

// For system() and popen(), which pass on our own environment where no hook sees it: a command that
// completes it and then runs `command`. Null if there is no need. The caller frees it.
char* command_with_shim(const char* command) noexcept;

// Tells check if it is not going to find a ledger with this folder and job.
void tell_if_out_of_sight(const std::string& folder, const std::string& job);

}  // namespace cudaclean::under_check
