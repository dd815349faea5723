// Takes the primary context in its constructor, so with the loader's lock held.
#include "program.h"

__attribute__((constructor)) static void retain(void) { start_cuda(); }
