// What the history keeps of one process. docs/internals/history.md gives the file's format.
#pragma once

#include "observe/ledger.h"

namespace cudaclean {

inline constexpr int kHistoryVersion = 1;
inline constexpr size_t kMostEntryBytes = 16U << 10;

// Times are nanoseconds since 1970.
struct Entry {
  std::string name;  // its ledger's, without the suffix
  uid_t uid = 0;     // these two are of the file's owner
  std::string user;
  bool is_listed = true;  // see belongs_in_history()
  size_t file_bytes = 0;
  std::string saved_in;  // the folder that it was read from; empty if a ledger gave it

  int pid = 0;
  uint64_t start_ticks = 0;
  uint64_t pid_namespace = 0;
  std::string boot_id;
  std::string command;
  Origin origin;
  std::string job;  // the tag of `run` or `check`
  ledger::Launcher launcher{};

  uint64_t started_ns = 0;
  uint64_t seen_ns = 0;     // its end, or its last sign of life
  uint64_t exiting_ns = 0;  // when its end began, if it knew
  bool has_ended = false;
  bool left_on_purpose = false;
  std::optional<int> exit_status;
  std::optional<int> signal;
  uint64_t peak_bytes = 0;

  uint64_t ran_out_ns = 0;  // these three are set if it ran out of memory, and did not work on
  std::string cause;
  std::string reason;

  void end_with(int wait_status);
  bool ran_out() const { return !cause.empty(); }
  bool has_failed() const {
    const bool ended_badly = exit_status ? exit_status != 0 : signal || !left_on_purpose;
    return has_ended && (ended_badly || ran_out());
  }
  uint64_t failed_ns() const {
    return ran_out() ? ran_out_ns : exiting_ns != 0 ? exiting_ns : seen_ns;
  }
};

// Not if the job has turned the history off, or the process never had CUDA.
bool belongs_in_history(const Ledger& ledger);
std::string name_of_entry(const Ledger& ledger);
// All but the cause.
Entry entry_of(const Ledger& ledger);

std::string entry_text(const Entry& entry);
// Fills in what the text says. Throws std::runtime_error, which says what is wrong.
Entry parse_entry(std::string_view text);

}  // namespace cudaclean
