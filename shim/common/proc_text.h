// The kernel's text about processes, parsed without allocating. Shared by the shim and the tools.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace cudaclean {

// From /proc/PID/stat.
struct ProcStat {
  int pid = 0;
  char state = '?';
  int parent = 0;
  int group = 0;
  int session = 0;
  int terminal = 0;
  int foreground_group = 0;  // of that terminal
  uint64_t flags = 0;
  uint64_t cpu_ticks = 0;
  int threads = 0;
  uint64_t start_ticks = 0;
  uint64_t stack_start = 0;  // 0 unless the reader may trace the process
  uint64_t blocked = 0;      // by the main thread
  uint64_t ignored = 0;      // signals below 32; 0 under gVisor
  uint64_t caught = 0;
  int exit_code = 0;  // see wait_status()

  // A process whose main thread has left is a zombie too, but lives on in its other threads.
  bool ended() const { return (state == 'Z' || state == 'X') && threads <= 1; }
  bool ignores(int signal) const { return (ignored >> (signal - 1) & 1) != 0; }
  // A program that blocks a signal reads it when it is ready, as by signalfd.
  bool takes(int signal) const { return ((caught | blocked) >> (signal - 1) & 1) != 0; }
  bool blocks(int signal) const { return (blocked >> (signal - 1) & 1) != 0; }
  bool forked_without_exec() const { return (flags & 0x40) != 0; }  // PF_FORKNOEXEC
  bool thread_is_exiting() const { return (flags & 0x4) != 0; }     // PF_EXITING
  // Linux marks each zombie as exiting. gVisor gives 0 for the flags and the exit code alike.
  std::optional<int> wait_status() const {
    return ended() && thread_is_exiting() ? std::optional(exit_code) : std::nullopt;
  }
};

// A start time of /proc, on the ledgers' clock.
inline uint64_t ticks_to_ns(uint64_t ticks) {
  return ticks * static_cast<uint64_t>(1'000'000'000 / sysconf(_SC_CLK_TCK));
}

std::optional<ProcStat> parse_stat(std::string_view text);
std::optional<ProcStat> read_stat(const char* path);
std::optional<ProcStat> read_stat(int pid);

// The number after `key` in a file such as /proc/PID/status; 0 if there is none.
uint64_t read_field(const char* path, std::string_view key, int base = 10);

// Whether the text of /proc/PID/environ is what the process started with, and not a new title.
bool is_whole_environment(std::string_view text);

// By the text of its /proc/PID/task/ID/stat: "cuda-EvtHandlr", or "cuda" with a number.
inline bool is_drivers_thread(std::string_view stat) {
  return stat.find(" (cuda-Evt") != stat.npos || stat.find(" (cuda0") != stat.npos;
}

// True under gVisor, whose /proc shows no flags, stack address, exit code or ignored signals.
bool proc_is_partial();

// A line of /proc/PID/maps.
struct ProcMapping {
  uint64_t start = 0;
  uint64_t end = 0;
  int protection = 0;
  std::string_view path;
};

ProcMapping parse_mapping(std::string_view line);

// `path` without the kernel's mark for a removed file.
std::string_view without_deleted_mark(std::string_view path);

}  // namespace cudaclean
