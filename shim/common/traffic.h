// What a process sends over TCP, which /proc does not count. Nothing here allocates.
#pragma once

#include <cstdint>
#include <span>

namespace cudaclean {

// The kernel's struct tcp_info, as far as we read it. The C library's version ends earlier.
struct TcpInfo {
  uint8_t earlier[120] = {};
  uint64_t bytes_acked = 0;
  uint64_t bytes_received = 0;
  uint32_t segments[2] = {};
  uint32_t bytes_not_sent = 0;
};

struct SocketCount {
  uint64_t inode = 0;
  uint64_t sent = 0;
  uint64_t received = 0;
  bool has_backlog = false;

  static SocketCount of(uint64_t inode, const TcpInfo& info) {
    return {inode, info.bytes_acked, info.bytes_received, info.bytes_not_sent > 0};
  }
};

// Fills `out` with the process's TCP sockets, as far as they fit, and returns how many.
using SocketReader = size_t (*)(int pid, std::span<SocketCount> out);

// For a thread of the process itself.
size_t read_own_sockets(int thread, std::span<SocketCount> out);

// Ranks send as much as they receive for as long as they run, and that saves nothing. An upload
// takes the balance of the two ever further from where it has been.
class Traffic {
 public:
  struct Change {
    bool sent_any = false;
    uint64_t uploaded = 0;
    bool has_backlog = false;
  };

  // The first call only takes the counts.
  Change update(std::span<const SocketCount> sockets);
  // How much more than they received its sockets had sent by that first call.
  int64_t earlier_surplus() const { return earlier_surplus_; }

  static constexpr size_t kMostSockets = 1024;

 private:
  SocketCount last_[kMostSockets] = {};
  size_t count_ = 0;
  bool has_begun_ = false;
  int64_t earlier_surplus_ = 0;
  int64_t balance_ = 0;
  int64_t lowest_ = 0;
  int64_t highest_ = 0;
};

}  // namespace cudaclean
