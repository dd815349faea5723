#include "support/next_symbol.h"

namespace cudaclean {
namespace {

using Dlsym = void* (*)(void*, const char*);

#if defined(__x86_64__)
constexpr const char* kFirstVersion = "GLIBC_2.2.5";
constexpr const char* kSpawnVersion = "GLIBC_2.15";
#else
constexpr const char* kFirstVersion = "GLIBC_2.17";
constexpr const char* kSpawnVersion = kFirstVersion;
#endif

// dlvsym is public and not interposed.
Dlsym find_dlsym() { return reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", kFirstVersion)); }

}  // namespace

void* plain_dlsym(void* handle, const char* name) {
  static std::atomic<Dlsym> found{nullptr};
  Dlsym lookup = found.load(std::memory_order_relaxed);
  if (lookup == nullptr) {
    lookup = find_dlsym();
    found.store(lookup, std::memory_order_relaxed);
  }
  void* symbol = lookup(handle, name);
  asm volatile("" ::: "memory");  // no tail call: RTLD_NEXT goes by the return address
  return symbol;
}

void* current_spawn(void* next, const char* name) {
  if (next == dlvsym(RTLD_NEXT, name, kFirstVersion)) next = dlvsym(RTLD_NEXT, name, kSpawnVersion);
  asm volatile("" ::: "memory");
  return next;
}

}  // namespace cudaclean
