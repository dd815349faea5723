// Exits before the driver's thread has had a turn, and with a helper thread of the C library.
#include <dirent.h>
#include <sched.h>
#include <time.h>

#include "lifecycle.h"

static void on_timer(union sigval unused) { (void)unused; }

static void starve_newest_thread(void) {
  const struct sched_param none = {0};
  DIR* threads = opendir("/proc/self/task");
  int newest = 0;
  for (struct dirent* entry; (entry = readdir(threads)) != NULL;) newest = atoi(entry->d_name);
  closedir(threads);
  sched_setscheduler(newest, SCHED_IDLE, &none);
}

int main(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  const struct sched_param none = {0};
  sched_setscheduler(0, SCHED_BATCH, &none);  // a new thread does not displace a running one
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = on_timer};
  timer_t timer = NULL;
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0) return 1;
  MUST(cuInit(0));
  usleep(2000);  // a fresh time slice
  start_cuda();
  starve_newest_thread();
  return 7;
}
