// What a process writes and sends from one look to the next. It reads only /proc and the sockets'
// counters, so a dead mount cannot hang it, and it allocates nothing.
#pragma once

#include <bitset>

#include "traffic.h"

namespace cudaclean {

// So much in a second is a flow of data, and no log.
inline constexpr uint64_t kBulkBytes = 64U << 10;

// A "file" here is a lasting one that is open for writing, and is no log.
struct Output {
  uint64_t bytes = 0;      // to anywhere but the standard streams' files
  int64_t file_bytes = 0;  // how far the files' positions moved; negative if one was closed
  bool stored = false;     // it wrote to storage other than its logs, perhaps between two looks
  bool logged = false;     // a log grew
  bool has_file = false;
  bool has_new_file = false;  // or a new log, since the meter began
  bool has_backlog = false;   // a socket has data that its peer has yet to take
  bool is_blocked = false;    // it has a file, and a thread waits for storage, as in fsync()
};

class OutputMeter {
 public:
  OutputMeter(int pid, SocketReader read_sockets);

  Output look();
  // Whether it had a file open, or an upload's socket, when the meter began.
  bool may_be_writing() const;

 private:
  struct Counts {
    std::bitset<8192> paths;  // of all that is open for writing, by hash
    uint64_t files = 0;       // the sum of the positions, each plus 1
    uint64_t logs = 0;        // likewise, without the standard streams
    uint64_t streams = 0;
    uint64_t written = 0;  // by any call of the write() family
    int64_t stored = 0;    // less the logs' share
  };
  Counts count() const;
  Traffic::Change count_traffic();

  int pid_;
  SocketReader read_sockets_;
  Counts first_ = count();
  Counts last_ = first_;
  int64_t most_stored_ = first_.stored;
  Traffic traffic_;
};

}  // namespace cudaclean
