// fork_bench DEVICE_FILE: with 50 descriptors of it and 2,000 mappings, 20 of them of it, prints
// the nanoseconds until fork returns in the parent, until it returns in the child, and until the
// child has left and is waited for.
#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "timing.h"

enum { kRounds = 100, kPage = 4096 };

int main(int count, char** words) {
  if (count < 2 || cuInit(0) != CUDA_SUCCESS) return 1;
  int device = -1;
  for (int index = 0; index < 50; ++index) device = open(words[1], O_RDWR);
  const int library = open("/proc/self/exe", O_RDONLY);
  // As in a Python job, half are libraries and half are heap; neighbours never merge.
  for (int index = 0; index < 2000; ++index) {
    const int file = index % 100 == 0 ? device : index % 2 == 0 ? library : -1;
    const int flags = file == device    ? MAP_SHARED
                      : file == library ? MAP_PRIVATE
                                        : MAP_PRIVATE | MAP_ANONYMOUS;
    char* page = mmap(NULL, kPage, PROT_READ | PROT_WRITE, flags, file, 0);
    if (page == MAP_FAILED) return 1;
    if (file < 0) *page = 1;
  }
  double* in_child = mmap(NULL, kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  double samples[3][kRounds];
  for (int round = 0; round < kRounds; ++round) {
    const double started = now_ns();
    if (fork() == 0) {
      *in_child = now_ns();
      _exit(0);
    }
    samples[0][round] = now_ns() - started;
    wait(NULL);
    samples[2][round] = now_ns() - started;
    samples[1][round] = *in_child - started;
  }
  for (int which = 0; which < 3; ++which) print_median(samples[which], kRounds);
}
