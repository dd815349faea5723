// saves_at_exit SECONDS: an exit handler that is older than the driver's prints ten parts over that
// time. It exits when told to.
#include "lifecycle.h"

static useconds_t pause_between;

static void save(void) {
  for (int part = 0; part < 10; ++part) {
    report("part", part);
    usleep(pause_between);
  }
}

int main(int argc, char** argv) {
  pause_between = argc > 1 ? (useconds_t)strtol(argv[1], NULL, 10) * 100000 : 0;
  atexit(save);
  start_cuda();
  take(MIB);
  say("ready");
  wait_for_test();
  return 7;
}
