// embeds_python LIBPYTHON local|global: loads Python once CUDA is up, and runs it twice.
// Allocates 1 byte before, 2 and 4 from Python, and 3 and 5 after each finalisation.
#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define CALL(result, name, parameters) ((result(*) parameters)dlsym(python, name))

static void allocate(void) {
  static size_t bytes = 0;
  CUdeviceptr address = 0;
  if (cuMemAlloc(&address, ++bytes) != CUDA_SUCCESS) abort();
}

static void* python;

static void* allocate_for_python(void* self, void* nothing) {
  (void)self, (void)nothing;
  allocate();
  return CALL(void*, "PyLong_FromLong", (long))(0);
}

static struct {
  const char* name;
  void* (*function)(void*, void*);
  int flags;
  const char* help;
} method = {"allocate", allocate_for_python, 4 /* METH_NOARGS */, NULL};

int main(int argc, char** argv) {
  CUcontext context = NULL;
  if (argc != 3 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) {
    return 1;
  }
  allocate();
  python = dlopen(argv[1], RTLD_NOW | (strcmp(argv[2], "local") == 0 ? RTLD_LOCAL : RTLD_GLOBAL));
  if (python == NULL) return 2;
  for (int round = 0; round < 2; ++round) {
    CALL(void, "Py_Initialize", (void))();
    void* function = CALL(void*, "PyCFunction_NewEx", (void*, void*, void*))(&method, NULL, NULL);
    CALL(int, "PySys_SetObject", (const char*, void*))("allocate", function);
    const char* code = "import sys\ndef embedded():\n  sys.allocate()\nembedded()";
    if (CALL(int, "PyRun_SimpleString", (const char*))(code) != 0) return 3;
    CALL(void, "Py_Finalize", (void))();
    allocate();
  }
  return dlclose(python);
}
