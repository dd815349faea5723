// The definitions that our own exports stand in front of.
#pragma once

#include <dlfcn.h>

#include <atomic>

namespace cudaclean {

// The C library's own dlsym. RTLD_NEXT means "after the shim".
void* plain_dlsym(void* handle, const char* name);

// Looked up at first use, because other libraries' constructors may call us before ours has run.
template <class Function>
class Next {
 public:
  constexpr explicit Next(const char* name) : name_(name) {}

  Function* get() {
    void* found = found_.load(std::memory_order_relaxed);
    if (found == nullptr) {
      found = plain_dlsym(RTLD_NEXT, name_);
      found_.store(found, std::memory_order_relaxed);
    }
    return reinterpret_cast<Function*>(found);
  }

 private:
  const char* name_;
  std::atomic<void*> found_{nullptr};
};

}  // namespace cudaclean
