// Usage: storm FIRST COUNT PLUGIN
// Each round is a process, seeded by its number, that forks, signals and loads a plugin while its
// threads allocate, and then ends in one of several ways. Prints each round that ends otherwise.
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "lifecycle/lifecycle.h"

enum Ending { kExit, kThreadExits, kImmediate, kExec, kKill, kToThread, kFromOutside, kAbort };
enum { kEndings = kAbort + 1, kWorkers = 2, kStatus = 7, kPatienceSeconds = 30 };

static char* const shell[] = {"/bin/sh", "-c", "exit 7", NULL};
static const char* plugin;
static CUcontext context;
static pthread_t workers[kWorkers];
static atomic_int running;
static atomic_bool exiting;
static unsigned seed;

static int pick(int count) { return rand_r(&seed) % count; }

// Only an exit shuts the driver down.
static void check(CUresult result) {
  while (result == CUDA_ERROR_DEINITIALIZED && exiting) pause();
  MUST(result);
}

static void allocate_at_depth(unsigned depth) {
  CUdeviceptr address = 0;
  if (depth > 0) {
    allocate_at_depth(depth - 1);
    return;
  }
  check(cuMemAlloc(&address, 512));
  check(cuMemFree(address));
}

static void* allocate(void* unused) {
  check(cuCtxSetCurrent(context));
  for (unsigned turn = 0;; ++turn) {
    allocate_at_depth(turn % 32);
    if (turn == 0) ++running;
    if (turn % 32 == 31) usleep(20);
  }
  return unused;
}

static void load_plugin(void) {
  void* library = dlopen(plugin, RTLD_NOW);
  if (library == NULL || dlclose(library) != 0) _exit(92);
}

static void* keep_loading(void* unused) {
  check(cuCtxSetCurrent(context));
  for (;; usleep(20)) load_plugin();
  return unused;
}

static void await_child(pid_t child) {
  int status = 0;
  if (waitpid(child, &status, 0) != child || status != W_EXITCODE(kStatus, 0)) _exit(93);
}

static void fork_and_wait(int then_exec) {
  const pid_t child = fork();
  if (child == 0 && then_exec) execv(shell[0], shell);
  if (child == 0) _exit(kStatus);
  await_child(child);
}

static void* keep_forking(void* unused) {
  for (;;) fork_and_wait(0);
  return unused;
}

static void disturb(void) {
  pid_t child = 0;
  switch (pick(5)) {
    case 0: fork_and_wait(0); break;
    case 1: fork_and_wait(1); break;
    case 2:
      if (posix_spawn(&child, shell[0], NULL, NULL, shell, environ) != 0) _exit(94);
      await_child(child);
      break;
    case 3: load_plugin(); break;
    default:
      for (int n = 0; n < 8; ++n) pthread_kill(workers[pick(kWorkers)], SIGUSR1);
  }
}

static void on_signal(int number) { signal(number, on_signal); }

static void* leave(void* unused) {
  exiting = 1;
  exit(kStatus);
  return unused;
}

static void play(enum Ending ending, int fatal, int ready) {
  alarm(kPatienceSeconds);
  signal(SIGUSR1, on_signal);
  context = start_cuda();
  for (int n = 0; n < kWorkers; ++n) workers[n] = start_thread(allocate);
  while (pick(4) != 0 && running < kWorkers) usleep(100);
  // glibc itself cannot unload a library while another thread exits.
  if (ending > kThreadExits && pick(3) == 0) start_thread(keep_loading);
  if (pick(4) == 0) start_thread(keep_forking);
  for (int left = pick(4); left > 0; --left) disturb();
  usleep((useconds_t)pick(300));
  switch (ending) {
    case kExit: leave(NULL); break;
    case kThreadExits: start_thread(leave); break;
    case kImmediate: _exit(kStatus);
    case kExec: execv(shell[0], shell); break;
    case kKill: kill(getpid(), fatal); break;
    case kToThread: pthread_kill(workers[0], fatal); break;
    case kFromOutside:
      for (close(ready);;) disturb();
    case kAbort: abort();
  }
  for (;;) pause();
}

static void remove_ledgers(void) {
  char pattern[4096];
  glob_t found;
  snprintf(pattern, sizeof pattern, "%s/*.ledger", getenv("CUDACLEAN_DIR"));
  if (glob(pattern, 0, NULL, &found) != 0) return;
  for (size_t n = 0; n < found.gl_pathc; ++n) unlink(found.gl_pathv[n]);
  globfree(&found);
}

static int ends_as_it_should(int round) {
  seed = (unsigned)round;
  const enum Ending ending = (enum Ending)(round % kEndings);
  const int fatal = ending == kAbort ? SIGABRT : (int[]){SIGTERM, SIGINT, SIGHUP}[pick(3)];
  int ready[2];
  int status = 0;
  if (pipe2(ready, O_CLOEXEC) != 0) exit(2);
  const pid_t child = fork();
  if (child < 0) exit(2);
  if (child == 0) play(ending, fatal, ready[1]);
  close(ready[1]);
  if (ending == kFromOutside && read(ready[0], &status, 1) == 0) {
    usleep((useconds_t)pick(2000));
    kill(child, fatal);
  }
  close(ready[0]);
  waitpid(child, &status, 0);
  remove_ledgers();
  if ((status & ~WCOREFLAG) == (ending <= kExec ? W_EXITCODE(kStatus, 0) : fatal)) return 1;
  dprintf(STDOUT_FILENO, "round %d, ending %d: status %#x\n", round, ending, status);
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  plugin = argv[3];
  int good = 0;
  for (int n = 0; n < atoi(argv[2]); ++n) good += ends_as_it_should(atoi(argv[1]) + n);
  report("good", good);
  return 0;
}
