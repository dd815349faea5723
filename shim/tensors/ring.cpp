#include "tensors/ring.h"

#include <sys/resource.h>
#include <sys/vfs.h>

#include <bit>

#include "ledger_folder.h"

namespace cudaclean::tensors {

uint32_t bytes_for_ring(const std::string& folder) {
  constexpr uint64_t kOnePartIn = 8;
  constexpr uint64_t kLeastPlaces = 1024;
  constexpr uint64_t kWanted = kOnePartIn * ledger::kRingPlaces * sizeof(ledger::Event);
  const Descriptor place = ledger::open_own_folder(folder.c_str());
  uint64_t room = std::min(kWanted, ledger::room_in(place, false, 1));
  if (struct statfs system{}; fstatfs(place.get(), &system) == 0 && system.f_blocks != 0)
    room = std::min(room, system.f_bavail * static_cast<uint64_t>(system.f_bsize));
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0)
    room = std::min<uint64_t>(room, limit.rlim_cur);
  const uint64_t places = std::bit_floor(room / kOnePartIn / sizeof(ledger::Event));
  return places < kLeastPlaces
             ? 0
             : static_cast<uint32_t>(sizeof(ledger::Ring) + places * sizeof(ledger::Event));
}

}  // namespace cudaclean::tensors
