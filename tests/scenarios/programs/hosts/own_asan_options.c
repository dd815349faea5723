// With AddressSanitizer, as hosts.cmake builds it, this gives that its own defaults.
#include <stdio.h>

const char* __asan_default_options(void) { return "exitcode=42"; }

int main(void) {
  volatile char letters[2] = {0};
  volatile int past_the_end = 2;
  puts("started");
  fflush(stdout);
  return letters[past_the_end];
}
