// For each "name version flags" in a file, says what both forms of cuGetProcAddress answer.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static void report(int result, int status, void* function) {
  Dl_info info = {.dli_fname = "/-"};
  if (function != NULL) dladdr(function, &info);
  printf("%d %d %s %s\n", result, status, strrchr(info.dli_fname, '/') + 1,
         info.dli_sname != NULL ? info.dli_sname : "-");
}

int main(int count, char** words) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  FILE* questions = count == 2 ? fopen(words[1], "r") : NULL;
  if (driver == NULL || questions == NULL) return 1;
  int (*first)(const char*, void**, int, uint64_t) = dlsym(driver, "cuGetProcAddress");
  int (*second)(const char*, void**, int, uint64_t, int*) = dlsym(driver, "cuGetProcAddress_v2");
  char name[128];
  int version = 0;
  unsigned flags = 0;
  while (fscanf(questions, "%127s %d %u", name, &version, &flags) == 3) {
    void* function = NULL;
    int status = -1;
    int result = first(name, &function, version, flags);
    report(result, status, function);
    function = NULL;
    result = second(name, &function, version, flags, &status);
    report(result, status, function);
  }
  return 0;
}
