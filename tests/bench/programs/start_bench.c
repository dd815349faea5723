// start_bench SETTING: prints the nanoseconds to run /bin/true without, then with that variable.
#include <spawn.h>
#include <sys/wait.h>

#include "timing.h"

enum { kRounds = 1500 };

int main(int count, char** words) {
  static double samples[2][kRounds];
  char* argv[] = {"/bin/true", NULL};
  for (int round = 0; round < 2 * kRounds && count > 1; ++round) {
    char* environment[] = {round % 2 ? words[1] : NULL, NULL};
    const double started = now_ns();
    pid_t child = 0;
    if (posix_spawn(&child, argv[0], NULL, NULL, argv, environment) != 0) return 1;
    waitpid(child, NULL, 0);
    samples[round % 2][round / 2] = now_ns() - started;
  }
  print_median(samples[0], kRounds);
  print_median(samples[1], kRounds);
}
