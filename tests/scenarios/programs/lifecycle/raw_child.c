// raw_child exit|term: makes a child that no fork handler sees, which calls CUDA and then ends.
#include <sys/syscall.h>
#include <sys/wait.h>

#include "lifecycle.h"

int main(int argc, char** argv) {
  (void)argc;
  const CUcontext context = start_cuda();
  const CUdeviceptr address = take(MIB);
  const pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (child == 0) {
    cuMemFree(address);
    cuCtxDestroy(context);
    if (is(argv[1], "term")) kill(getpid(), SIGTERM);
    exit(3);
  }
  int status = 0;
  waitpid(child, &status, 0);
  report("child", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
  wait_for_test();
  MUST(cuMemFree(address));
  return 0;
}
