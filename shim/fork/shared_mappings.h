// This process's mappings of files that may be devices. Allocates nothing and takes no lock, so it
// works in a forked child; but it is not for two threads at once.
#pragma once

#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cerrno>

#include "files.h"
#include "proc_text.h"

namespace cudaclean {

// The kernel's struct procmap_query, from Linux 6.11.
struct MappingQuery {
  static constexpr uint64_t kShared = 0x08, kThisOrNext = 0x10, kOfFile = 0x20;
  uint64_t size = sizeof(MappingQuery);
  uint64_t wanted = kShared | kThisOrNext | kOfFile;
  uint64_t address = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t access = 0;  // its low bits are the PROT_ values
  uint64_t unused[4] = {};
  uint32_t name_bytes = 0;
  uint32_t build_id_bytes = 0;
  char* name = nullptr;
  void* build_id = nullptr;
};
static_assert(sizeof(MappingQuery) == 104);

// The driver's mappings are all shared ones. A new kernel picks those out by itself; an older one
// prints every mapping, which takes a millisecond for each thousand, and all are visited.
template <class Visit>
bool for_each_shared_mapping(Visit visit) {
  static char buffer[16384];  // the forking thread's stack may be small
  const Descriptor maps = Descriptor::open("/proc/thread-self/maps", O_RDONLY);
  for (uint64_t address = 0;;) {
    MappingQuery query{.address = address, .name_bytes = sizeof buffer, .name = buffer};
    if (syscall(SYS_ioctl, maps.get(), _IOWR('f', 17, MappingQuery), &query) != 0) break;
    const auto protection = static_cast<int>(query.access & (PROT_READ | PROT_WRITE | PROT_EXEC));
    visit(ProcMapping{query.start, query.end, protection, query.name_bytes > 0 ? buffer : ""});
    address = query.end;
  }
  if (!maps || errno == ENOENT) return static_cast<bool>(maps);
  for_each_line(maps, buffer, [&](std::string_view line) {
    if (line.find('/') != std::string_view::npos) visit(parse_mapping(line));
  });
  return true;
}

}  // namespace cudaclean
