// crashes_at_exit abort|segv handler|flush: crashes in an exit handler that is older than the
// driver's, or in the flush that follows all handlers.
#include "lifecycle.h"

static const char* how;

static void crash(void) { raise(is(how, "abort") ? SIGABRT : SIGSEGV); }

static ssize_t write_and_crash(void* cookie, const char* bytes, size_t count) {
  (void)cookie, (void)bytes;
  crash();
  return (ssize_t)count;
}

int main(int argc, char** argv) {
  (void)argc;
  how = argv[1];
  if (is(argv[2], "handler")) atexit(crash);
  start_cuda();
  take(MIB);
  fputs("unwritten", fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_and_crash}));
  return 0;
}
