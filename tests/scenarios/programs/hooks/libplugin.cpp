// What a program's plugin may do that a preloaded library could break.
#include <dlfcn.h>
#include <pthread.h>

#include "program.h"

extern "C" {

// Counts the destructors that pthread_exit runs.
int leave_a_thread() {
  int unwound = 0;
  pthread_t thread;
  const auto body = [](void* count) -> void* {
    struct Counter {
      int& count;
      ~Counter() { ++count; }
    } const counter{*static_cast<int*>(count)};
    pthread_exit(nullptr);
  };
  pthread_create(&thread, nullptr, body, &unwound);
  pthread_join(thread, nullptr);
  return unwound;
}

int allocate_linked(size_t bytes) {
  CUdeviceptr address = 0;
  return cuMemAlloc(&address, bytes);
}

int allocate_by_default_scope(size_t bytes) {
  CUdeviceptr address = 0;
  const auto allocate =
      reinterpret_cast<decltype(&cuMemAlloc)>(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
  return allocate != nullptr ? allocate(&address, bytes) : -1;
}

bool finds_itself() { return dlsym(RTLD_DEFAULT, "finds_itself") != nullptr; }

int cudnnCreate() { return 7; }
int curl_easy_init() { return 8; }
int cuMemAllocManaged_like() { return 9; }

}  // extern "C"
