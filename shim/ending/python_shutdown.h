// Sees Python's shutdown begin, long before it calls exit(). It only reads: no GIL, no callback.
#pragma once

#include "support/python_api.h"

namespace cudaclean::ending {

// Takes the loader's lock.
void find_python();
bool is_python();
const python::Api* python_api();  // null unless it is

// These two are called regularly, by the shim's thread.
bool python_shuts_down();
// Whether, since the last call, GPU memory changed or threads other than the main one used 5% of a
// core. False once Python is past its exit handlers.
bool python_threads_work();

// Takes the GIL, and so may never return. Only on a spare thread of a process that is being ended.
void flush_python_streams();

}  // namespace cudaclean::ending
