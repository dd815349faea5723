// Takes the first argument's MiB, then asks 20 times for the second's. It is a subreaper, as PID 1
// would be, and prints its last error, its SIGCHLDs, and whether it has any child.
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "program.h"

static volatile sig_atomic_t signals;
static void count_signal(int signal) { signals += signal == SIGCHLD; }

int main(int count, char** words) {
  if (count != 3) return 2;
  signal(SIGCHLD, count_signal);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  start_cuda();
  CUdeviceptr address = 0;
  MUST(cuMemAlloc(&address, strtoul(words[1], NULL, 10) * MIB));  // weights
  const size_t wanted = strtoul(words[2], NULL, 10) * MIB;
  CUresult result = CUDA_SUCCESS;
  for (size_t round = 0; round < 20; ++round) {
    result = cuMemAlloc(&address, wanted + round);  // workspace
  }
  const int childless = waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD;
  printf("error %d, %d signals, %s\n", (int)result, (int)signals,
         childless ? "no child" : "a child");
  fflush(stdout);
  wait_for_test();
  return 0;
}
