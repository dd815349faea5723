// Takes 1 MiB, and forks an idle child from its newest thread. The child prints its PID.
// When any other thread forks, qemu-user 7 aborts as soon as the child starts a thread.
#include "lifecycle.h"

static void* fork_child(void* unused) {
  if (fork() != 0) return unused;
  dprintf(STDOUT_FILENO, "%d\n", getpid());
  for (;;) pause();
}

int main(void) {
  start_cuda();
  take(MIB);
  pthread_join(start_thread(fork_child), NULL);
  wait_for_test();
  return 0;
}
