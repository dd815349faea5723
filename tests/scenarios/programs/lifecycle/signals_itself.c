// signals_itself HOW [thread]: sends itself SIGTERM, which must not return.
#include "lifecycle.h"

static const char* how;

static void* send(void* unused) {
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  if (is(how, "kill")) kill(getpid(), SIGTERM);
  if (is(how, "killpg")) killpg(getpgrp(), SIGTERM);
  if (is(how, "raise")) raise(SIGTERM);
  if (is(how, "unblock")) {
    pthread_sigmask(SIG_BLOCK, &term, NULL);
    raise(SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, &term, NULL);
  }
  report("returned", 0);
  return unused;
}

int main(int argc, char** argv) {
  how = argv[1];
  start_cuda();
  take(MIB);
  if (argc > 2) pthread_join(start_thread(send), NULL);
  send(NULL);
  return 0;
}
