// hangs_at_exit return|exit|thread|destructor: leaves with status 7, and hangs on the way.
#include <pthread.h>
#include <string.h>

#include "program.h"

static void hang(void) {
  say("hanging");
  printf("buffered");
  while (1) pause();
}

__attribute__((destructor)) static void last(void) { hang(); }

static void* leave(void* unused) {
  (void)unused;
  exit(7);
}

int main(int count, char** words) {
  if (count < 2) return 2;
  CUdeviceptr buffer = 0;
  start_cuda();
  MUST(cuMemAlloc(&buffer, MIB));
  if (strcmp(words[1], "destructor") != 0) atexit(hang);
  if (strcmp(words[1], "exit") == 0) leave(NULL);
  if (strcmp(words[1], "thread") == 0) {
    pthread_t thread;
    pthread_create(&thread, NULL, leave, NULL);
    pthread_join(thread, NULL);
  }
  return 7;
}
