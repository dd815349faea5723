// busy_threads WORK [blocked]: threads that print any error they see. Exits with 7 when told to,
// and joins them in an exit handler that is older than the driver's.
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>

#include "lifecycle.h"

enum { kThreads = 3 };
static pthread_t threads[kThreads];
static atomic_int running;
static atomic_int stop;
static CUcontext context;
static const char* work;
static int blocks_signals;

// Once the driver has shut down at exit it says so, with or without cudaclean.
static void check(CUresult result) {
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED) report("error", (int)result);
}

static void compute(void) {
  for (volatile int step = 0; step < 5000; ++step) {
  }
}

static void use_gpu(void) {
  CUdeviceptr address = 0;
  check(cuMemAlloc(&address, MIB));
  compute();
  check(cuCtxSynchronize());
  check(cuMemFree(address));
}

static void sleep_briefly(void) {
  const struct timespec instant = {0, 1000};
  compute();
  if (nanosleep(&instant, NULL) != 0) report("nanosleep", errno);
  compute();
  if (ppoll(NULL, 0, &instant, NULL) != 0) report("ppoll", errno);
}

// Each of these is a system call made with the allocator's locks held.
static void use_allocator(void) {
  free(malloc(64 * MIB));
  const pid_t child = fork();
  if (child == 0) _exit(0);
  if (waitpid(child, NULL, 0) != child) report("waitpid", errno);
}

static void* run(void* unused) {
  sigset_t all;
  sigfillset(&all);
  if (blocks_signals) pthread_sigmask(SIG_BLOCK, &all, NULL);
  MUST(cuCtxSetCurrent(context));
  ++running;
  while (!stop) {
    if (is(work, "gpu")) use_gpu();
    if (is(work, "naps")) sleep_briefly();
    if (is(work, "forks")) use_allocator();
    if (is(work, "polls") && poll(NULL, 0, 50) != 0) report("poll", errno);
  }
  return unused;
}

static void join_threads(void) {
  stop = 1;
  for (int index = 0; index < kThreads; ++index) pthread_join(threads[index], NULL);
  say("joined");
}

int main(int argc, char** argv) {
  work = argv[1];
  blocks_signals = argc > 2;
  atexit(join_threads);
  context = start_cuda();
  take(MIB);
  fork_idle_child();
  for (int index = 0; index < kThreads; ++index) threads[index] = start_thread(run);
  while (running < kThreads) usleep(1000);
  say("ready");
  wait_for_test();
  return 7;
}
