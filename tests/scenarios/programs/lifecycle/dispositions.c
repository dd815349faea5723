// Prints what each way of asking says about SIGTERM, restores what it was told, and waits.
#include "lifecycle.h"

static void own(int number) { (void)number; }

static const char* name_of(sighandler_t handler) {
  if (handler == SIG_DFL) return "default";
  if (handler == SIG_IGN) return "ignored";
  return handler == own ? "own" : "foreign";
}

static void show(void) {
  struct sigaction found;
  sigaction(SIGTERM, NULL, &found);
  printf("%s %x %d\n", name_of(found.sa_handler), (unsigned)found.sa_flags,
         sigismember(&found.sa_mask, SIGUSR1));
}

static void swap_and_restore(sighandler_t (*set)(int, sighandler_t)) {
  const sighandler_t before = set(SIGTERM, own);
  printf("%s %s\n", name_of(before), name_of(set(SIGTERM, before)));
  show();
}

static volatile sig_atomic_t sender;

static void with_information(int number, siginfo_t* info, void* context) {
  sender = number == SIGUSR1 && context != NULL ? info->si_pid : -1;
}

// A handler from before CUDA keeps its identity, its arguments and its flags.
static void show_early_handler(void) {
  struct sigaction found;
  sigaction(SIGUSR1, NULL, &found);
  printf("%d %x", found.sa_sigaction == with_information, (unsigned)found.sa_flags);
  raise(SIGUSR1);
  sigaction(SIGUSR1, NULL, &found);
  printf(" %d %s\n", sender == getpid(), name_of(found.sa_handler));
}

int main(void) {
  const struct sigaction early = {.sa_sigaction = with_information,
                                  .sa_flags = (int)(SA_SIGINFO | SA_RESETHAND)};
  sigaction(SIGUSR1, &early, NULL);
  start_cuda();
  take(MIB);
  fork_idle_child();
  show_early_handler();
  show();
  struct sigaction action = {.sa_handler = own};
  struct sigaction before;
  sigaction(SIGTERM, &action, &before);
  show();
  sigaction(SIGTERM, &before, NULL);
  show();
  swap_and_restore(signal);
  swap_and_restore(__sysv_signal);
  say("ready");
  wait_for_test();
  return 0;
}
