// Our exports, and the definitions that they stand in front of.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <string_view>

namespace cudaclean {

// The C library's own dlsym. RTLD_NEXT means "after the shim".
void* plain_dlsym(void* handle, const char* name);

// Before glibc 2.36, RTLD_NEXT finds the oldest version of a function. That of posix_spawn gives a
// file that is no program to a shell.
void* current_spawn(void* next, const char* name);

template <class Pointer>
bool find_symbol(Pointer& pointer, const char* name, void* scope = RTLD_DEFAULT) {
  pointer = reinterpret_cast<Pointer>(plain_dlsym(scope, name));
  return pointer != nullptr;
}

template <size_t kSize>
struct SymbolName {
  consteval SymbolName(const char (&name)[kSize]) { std::copy_n(name, kSize, text); }  // NOLINT
  char text[kSize];
};

// Looked up at load, as dlsym is not safe in a signal handler or a vfork child; or at first use, if
// another library's constructor calls us before that.
template <SymbolName kName>
struct NextSymbol {
  static void* get() {
    static std::atomic<void*> found{nullptr};
    if (found.load(std::memory_order_relaxed) == nullptr) {
      constexpr bool kIsSpawn = std::string_view(kName.text).starts_with("posix_spawn");
      void* next = plain_dlsym(RTLD_NEXT, kName.text);
      found = kIsSpawn ? current_spawn(next, kName.text) : next;
    }
    return found.load(std::memory_order_relaxed);
  }
  [[gnu::used]] static inline void* const at_load = get();
};

#define CUDACLEAN_NEXT(name) \
  reinterpret_cast<decltype(&::name)>(cudaclean::NextSymbol<#name>::get())
#define CUDACLEAN_PUBLIC extern "C" [[gnu::visibility("default")]]

}  // namespace cudaclean
