#include "driver/driver.h"

#include "support/loaded_objects.h"
#include "support/next_symbol.h"

namespace cudaclean::driver {
namespace {

// The handle is never closed, so the addresses that we keep stay good.
void* handle() {
  static std::atomic<void*> found{nullptr};
  if (found.load() == nullptr) {
    if (void* opened = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD)) {
      found.store(opened);
    } else {
      dlerror();
    }
  }
  return found.load();
}

}  // namespace

bool is_loaded() { return handle() != nullptr || LoadedObject::named("libcuda.so"); }

void* find(const char* name) {
  void* library = handle();
  if (library == nullptr && !is_loaded()) return nullptr;
  // Opening a library that is loaded already still needs memory, and so can fail.
  void* symbol = plain_dlsym(library != nullptr ? library : RTLD_NEXT, name);
  if (symbol == nullptr) dlerror();
  return symbol;
}

// No lock guards the first use: a thread that waited on one while it held the loader's lock, as a
// library's constructor does, would deadlock with the thread that is looking the names up.
const Api& api() {
  static std::atomic<const Api*> shared{nullptr};
  if (const Api* ready = shared.load(std::memory_order_acquire)) return *ready;
  const auto* made = new Api;
  const Api* first = nullptr;
  if (shared.compare_exchange_strong(first, made)) return *made;
  delete made;
  return *first;
}

}  // namespace cudaclean::driver
