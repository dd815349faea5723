// main_leaves [context]: the main thread leaves, and another goes on until told to end.
#include "lifecycle.h"

static pthread_t main_thread;

static void* go_on(void* unused) {
  pthread_join(main_thread, NULL);
  say("ready");
  wait_for_test();
  return unused;
}

int main(int argc, char** argv) {
  (void)argv;
  MUST(cuInit(0));
  if (argc > 1) {
    start_cuda();
    take(MIB);
    fork_idle_child();
  }
  main_thread = pthread_self();
  start_thread(go_on);
  pthread_exit(NULL);
}
