#include "hooks/table.h"

#include <algorithm>
#include <cstring>

#include "driver/driver.h"
#include "support/host_state.h"
#include "support/next_symbol.h"

#define CUDACLEAN_DECLARE(name, role, handler) \
  extern "C" [[gnu::visibility("hidden")]] void cudaclean_entry_##name();
CUDACLEAN_HOOKS(CUDACLEAN_DECLARE)

namespace cudaclean::hooks {
namespace {

#define CUDACLEAN_NAME(name, role, handler) #name,
#define CUDACLEAN_ENTRY(name, role, handler) cudaclean_entry_##name,
constexpr char kNames[][36] = {CUDACLEAN_HOOKS(CUDACLEAN_NAME)};
constexpr void (*kEntries[])() = {CUDACLEAN_HOOKS(CUDACLEAN_ENTRY)};

std::atomic<void*> in_driver[kHookCount];
std::atomic<void*> in_next[kHookCount];
std::atomic<bool> resolved{false};

// All at once, so that no later call needs the loader's lock. Racing threads store equal values.
void resolve() {
  if (resolved.load(std::memory_order_acquire)) return;
  const KeepErrno keep_errno;
  const NoCancel no_cancel;
  if (!driver::is_loaded()) return;
  for (size_t hook = 0; hook < kHookCount; ++hook) {
    void* own = driver::find(kNames[hook]);
    void* next = plain_dlsym(RTLD_NEXT, kNames[hook]);
    in_driver[hook] = own;
    in_next[hook] = next != nullptr && own != nullptr ? next : own;
  }
  dlerror();
  resolved.store(true, std::memory_order_release);
}

}  // namespace

bool is_wrapped_name(const char* name) {
  if (name == nullptr || name[0] != 'c' || name[1] != 'u') return false;
  return std::ranges::any_of(kNames,
                             [&](const char* ours) { return std::strcmp(ours, name) == 0; });
}

void* wrapper_or_same(void* function) {
  if (function == nullptr) return nullptr;
  resolve();
  for (size_t hook = 0; hook < kHookCount; ++hook) {
    if (function == in_driver[hook] || function == in_next[hook]) {
      return reinterpret_cast<void*>(kEntries[hook]);
    }
  }
  return function;
}

void* driver_function(Hook hook) {
  resolve();
  return in_driver[hook].load(std::memory_order_relaxed);
}

void* next_function(Hook hook) {
  resolve();
  return in_next[hook].load(std::memory_order_relaxed);
}

}  // namespace cudaclean::hooks
