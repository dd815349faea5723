// Forks from a destructor that runs after the shim's. The child prints its PID, and lives on.
#include <stdio.h>
#include <unistd.h>

__attribute__((destructor)) static void fork_late(void) {
  int started[2];
  char byte = 0;
  if (pipe(started) != 0) _exit(90);
  if (fork() == 0) {
    dprintf(STDOUT_FILENO, "%d\n", getpid());
    if (write(started[1], &byte, 1) == 1) sleep(600);
    _exit(0);
  }
  if (read(started[0], &byte, 1) != 1) _exit(91);
}
