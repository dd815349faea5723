// The shim's thread. It does what signal handlers may not, and keeps the ledger's sign of life.
#pragma once

namespace cudaclean::ending {

// Warns on failure.
bool start_warden();
// False in forked children, and where it could not be started.
bool has_warden();

// True once, so that a process which has warned of it, and its forks, do not warn again.
bool is_first_want_of_a_thread();

enum class Task { kNone, kReleaseAndEnd, kReleaseAtExit, kReleaseOverdue };

// Only the first task of a process is taken. `status` is the signal or the exit status. Safe in
// signal handlers.
bool ask_warden(Task task, int status);

// A process whose main thread has left ends with its last thread, which must not be one of our
// `count`. Opens no descriptor.
bool only_our_threads_remain(unsigned count);

// A detached thread that takes none of the program's signals.
bool start_own_thread(void* (*run)(void*));

}  // namespace cudaclean::ending
