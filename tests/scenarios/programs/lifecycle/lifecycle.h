// What the lifecycle programs share.
#pragma once

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "program.h"

static inline int is(const char* word, const char* wanted) { return strcmp(word, wanted) == 0; }

static inline CUdeviceptr take(size_t bytes) {
  CUdeviceptr address = 0;
  MUST(cuMemAlloc(&address, bytes));
  return address;
}

// With CUDACLEAN_FORK=keep this child holds the device files, so only a release returns memory.
static inline void fork_idle_child(void) {
  if (fork() != 0) return;
  for (;;) pause();
}

static inline pthread_t start_thread(void* (*run)(void*)) {
  pthread_t thread = 0;
  if (pthread_create(&thread, NULL, run, NULL) != 0) _exit(91);
  return thread;
}

// Straight to the descriptor, so that it shows however the process ends.
static inline void report(const char* what, int number) {
  dprintf(STDOUT_FILENO, "%s %d\n", what, number);
}
