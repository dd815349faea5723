// The calls of Python's C API that the shim makes, found at run time.
#pragma once

#include <cstdint>

#include "support/next_symbol.h"

namespace cudaclean::python {

using Object = void*;

// PyMethodDef
struct Method {
  const char* name = nullptr;
  Object (*function)(Object module, Object arguments, Object keywords) = nullptr;
  int flags = 3;  // METH_VARARGS | METH_KEYWORDS
  const char* documentation = nullptr;
};

// Each is the same in every version.
#define CUDACLEAN_PYTHON_API(X)                                         \
  X(PyArg_ParseTuple, int, Object, const char*, ...)                    \
  X(PyCapsule_IsValid, int, Object, const char*)                        \
  X(PyDict_Copy, Object, Object)                                        \
  X(PyDict_GetItemString, Object, Object, const char*)                  \
  X(PyDict_Update, int, Object, Object)                                 \
  X(PyErr_Clear, void)                                                  \
  X(PyErr_Fetch, void, Object*, Object*, Object*)                       \
  X(PyEval_EvalCode, Object, Object, Object, Object)                    \
  X(PyException_GetContext, Object, Object)                             \
  X(PyGILState_Check, int)                                              \
  X(PyGILState_Ensure, int)                                             \
  X(PyGILState_Release, void, int)                                      \
  X(PyImport_GetModuleDict, Object)                                     \
  X(PyList_Append, int, Object, Object)                                 \
  X(PyLong_AsUnsignedLongLongMask, uint64_t, Object)                    \
  X(PyModule_AddFunctions, int, Object, Method*)                        \
  X(PyModule_New, Object, const char*)                                  \
  X(PyObject_CallMethod, Object, Object, const char*, const char*, ...) \
  X(PyObject_GetAttrString, Object, Object, const char*)                \
  X(PyObject_Type, Object, Object)                                      \
  X(PySys_GetObject, Object, const char*)                               \
  X(Py_AddPendingCall, int, int (*)(void*), void*)                      \
  X(Py_BuildValue, Object, const char*, ...)                            \
  X(Py_CompileString, Object, const char*, const char*, int)            \
  X(Py_DecRef, void, Object)                                            \
  X(Py_GetVersion, const char*)                                         \
  X(Py_IncRef, void, Object)                                            \
  X(Py_IsInitialized, int)

struct Api {
#define CUDACLEAN_POINTER(name, Result, ...) Result (*name)(__VA_ARGS__) = nullptr;
  CUDACLEAN_PYTHON_API(CUDACLEAN_POINTER)

  // Takes the loader's lock.
  bool find() {
#define CUDACLEAN_FIND(name, ...) find_symbol(name, #name)&&
    return CUDACLEAN_PYTHON_API(CUDACLEAN_FIND) true;
  }
};

}  // namespace cudaclean::python
