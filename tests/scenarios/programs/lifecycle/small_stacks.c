// small_stacks WHERE: uses CUDA where stack is short, and exits with 7 when told to.
//   signal-stack  each thread has a signal stack of 4 KiB
//   thread        all on a thread with the least stack allowed, which also forks and exits
//   fiber         on a 16 KiB stack of the program's own making
//   goroutine     as in Go, a thread runs on 1 KiB, and handles signals on a large signal stack
#include <dlfcn.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "lifecycle.h"

static const char* where;
static volatile int is_up;

static stack_t guarded_stack(size_t bytes) {
  const size_t guard = 1 << 16;
  char* start = mmap(NULL, guard + bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mprotect(start + guard, bytes, PROT_READ | PROT_WRITE) != 0) _exit(92);
  return (stack_t){.ss_sp = start + guard, .ss_size = bytes};
}

static void use_signal_stack(size_t bytes) {
  const stack_t stack = guarded_stack(bytes);
  sigaltstack(&stack, NULL);
}

static void run_on(size_t bytes, void (*work)(void)) {
  static ucontext_t caller;
  static ucontext_t fiber;
  getcontext(&fiber);
  fiber.uc_stack = guarded_stack(bytes);
  fiber.uc_link = &caller;
  makecontext(&fiber, work, 0);
  swapcontext(&caller, &fiber);
}

static void use_gpu(void) {
  if (dlsym(RTLD_DEFAULT, "cuInit") == NULL) _exit(93);
  start_cuda();
  take(MIB);
}

static void spin(void) {
  for (;;) is_up = 1;
}

static void nothing(int number) { (void)number; }

static void leave_when_told(void) {
  (void)!write(STDOUT_FILENO, "ready\n", 6);
  wait_for_test();
  exit(7);
}

static void* run(void* unused) {
  use_signal_stack(is(where, "goroutine") ? 1 << 16 : 4096);
  use_gpu();
  if (is(where, "goroutine")) run_on(1024, spin);
  if (is(where, "signal-stack")) spin();
  int status = 0;
  if (fork() == 0) _exit(0);
  if (wait(&status) < 0 || status != 0) _exit(94);
  leave_when_told();
  return unused;
}

int main(int argc, char** argv) {
  (void)argc;
  where = argv[1];
  if (is(where, "goroutine")) {
    sigaction(SIGURG, &(struct sigaction){.sa_handler = nothing, .sa_flags = SA_ONSTACK}, NULL);
  }
  if (is(where, "signal-stack")) use_signal_stack(4096);
  if (is(where, "fiber")) {
    run_on(16384, use_gpu);
  } else {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (is(where, "thread")) pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
    pthread_t thread = 0;
    if (pthread_create(&thread, &attributes, run, NULL) != 0) return 91;
    while (!is_up) usleep(1000);
  }
  leave_when_told();
}
