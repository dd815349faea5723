// Loads each plugin in turn, allocates through it and unloads it.
#include <dlfcn.h>

#include "program.h"

static void use_plugin(const char* path) {
  void* plugin = dlopen(path, RTLD_NOW);
  int (*allocate)(void) = dlsym(plugin, "allocate_in_plugin");
  MUST(allocate());
  dlclose(plugin);
}

int main(int count, char** words) {
  start_cuda();
  for (int index = 1; index < count; ++index) use_plugin(words[index]);
  return 0;
}
