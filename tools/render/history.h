// The forms of `cudaclean history`.
#pragma once

#include "history/jobs.h"
#include "observe/ledger_folders.h"

namespace cudaclean {

// In the local time zone, such as: 2027-01-02 03:14:15
std::string clock_time(uint64_t unix_ns);

// One printable line: who ran out of memory, when, and what became of it.
std::string render_failure_headline(const Entry& entry);

std::string history_text(const std::vector<PastJob>& jobs);
std::string history_json(const std::vector<PastJob>& jobs, const std::vector<Problem>& problems);

}  // namespace cudaclean
