// Memory that the processes of one job share. Each that starts a worker takes a seat there, which
// says whose worker it is itself and, in the end, how it went: older kernels tell that only to its
// parent. It is a System V segment that is marked as removed at once, because that can be found
// again after exec, needs no file or descriptor, and goes with the job's last process.
//
// Everything here is safe in signal handlers and in forked and vforked children.
#pragma once

#include <atomic>
#include <optional>

#include "orphans/tie.h"

namespace cudaclean::orphans {

enum class Word : uint32_t {
  kNone,
  kStranger,  // it has no shim, and a worker took the seat for it
  kRunning,   // in a process that is gone, this and the next mean that it was killed
  kWatching,  // it ends itself when it is abandoned
  kSucceeded,
  kFailed,
  kReplaced,  // by exec, after which it can tell nothing
  kCutShort,  // by us; no exit status changes that
};

struct Member {
  int32_t pid = 0;
  Word word = Word::kNone;
  uint64_t start_ticks = 0;
  Tie tie;
};

struct Seat {
  std::atomic<Ticket> ticket;
  std::atomic<uint64_t> lost_worker_ns;  // when a worker below it was first ended; 0 before
  Member member;

  std::atomic_ref<Word> word() { return std::atomic_ref(member.word); }
};

class Roster {
 public:
  static constexpr uint32_t kSeats = 2048;

  // False unless segment `id` is a roster of our user's in which the ticket is valid.
  bool join(int id, Ticket ticket);
  void leave();
  // Negative if there is none, or only forks can share it.
  int id() const;

  // Makes the roster if need be. 0 if that fails, or all seats are of living processes.
  Ticket add(const Member& member);

  // Both give nothing once the seat has gone to another process.
  Seat* seat(Ticket ticket) const;
  std::optional<Member> member(Ticket ticket) const;

 private:
  struct Table;
  Table* make_table();

  std::atomic<Table*> table_{nullptr};
};

}  // namespace cudaclean::orphans
