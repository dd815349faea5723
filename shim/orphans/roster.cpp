// Runs in signal handlers, and in forked and vforked children.
#include "orphans/roster.h"

#include <sys/mman.h>
#include <sys/shm.h>

#include <cerrno>

#include "clock.h"
#include "files.h"

namespace cudaclean::orphans {

struct Roster::Table {
  int id;
  std::atomic<Ticket> next;
  Seat seats[kSeats];
};

int Roster::id() const {
  const Table* table = table_;
  return table != nullptr ? table->id : -1;
}

bool Roster::join(int id, Ticket ticket) {
  shmid_ds status{};
  if (shmctl(id, IPC_STAT, &status) != 0 || status.shm_segsz != sizeof(Table) ||
      status.shm_perm.cuid != geteuid()) {
    return false;
  }
  void* memory = shmat(id, nullptr, 0);
  if (memory == MAP_FAILED) return false;
  table_ = static_cast<Table*>(memory);
  if (seat(ticket) == nullptr) leave();
  return table_ != nullptr;
}

void Roster::leave() {
  if (Table* table = table_.exchange(nullptr)) munmap(table, sizeof(Table));
}

Roster::Table* Roster::make_table() {
  const int id = shmget(IPC_PRIVATE, sizeof(Table), 0600);
  void* memory = id >= 0 ? shmat(id, nullptr, 0)
                         : mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (id >= 0) shmctl(id, IPC_RMID, nullptr);
  if (memory == MAP_FAILED) return nullptr;
  auto* made = static_cast<Table*>(memory);
  made->id = id;
  // So no ticket is valid in a later roster that gets the same id.
  made->next = now_ns() / kSeats * kSeats;
  Table* first = nullptr;
  if (table_.compare_exchange_strong(first, made)) return made;
  munmap(made, sizeof(Table));
  return first;
}

Ticket Roster::add(const Member& member) {
  Table* table = table_;
  if (table == nullptr) table = make_table();
  for (uint32_t tries = 0; table != nullptr && tries < kSeats; ++tries) {
    const Ticket ticket = table->next++;
    Seat& seat = table->seats[ticket % kSeats];
    if (seat.ticket != 0 && (syscall(SYS_kill, seat.member.pid, 0) == 0 || errno != ESRCH))
      continue;
    seat.ticket = 0;
    seat.lost_worker_ns = 0;
    seat.member = member;
    seat.ticket = ticket;
    return ticket;
  }
  return 0;
}

Seat* Roster::seat(Ticket ticket) const {
  Table* table = table_;
  if (table == nullptr || ticket == 0) return nullptr;
  Seat& seat = table->seats[ticket % kSeats];
  return seat.ticket == ticket ? &seat : nullptr;
}

std::optional<Member> Roster::member(Ticket ticket) const {
  Seat* found = seat(ticket);
  if (found == nullptr) return std::nullopt;
  const Member& shared = found->member;
  const Member copy{shared.pid, found->word(), shared.start_ticks, shared.tie};
  return found->ticket == ticket && copy.pid > 1 ? std::optional(copy) : std::nullopt;
}

}  // namespace cudaclean::orphans
