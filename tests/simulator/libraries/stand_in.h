// What the do-nothing libraries are made of. In each, status 0 is success, and a function declares
// its parameters only as far as it reads them.
#pragma once

#include <atomic>
#include <cstdio>
#include <cstdlib>

// Says once what is missing: the caller's own message seldom names the function.
#define TELL_UNSUPPORTED(name)  \
  static std::atomic_flag told; \
  if (!told.test_and_set()) std::fputs("cudasim: " #name " is not simulated\n", stderr)

#define DOES(name, parameters, ...) \
  extern "C" int name parameters {  \
    __VA_ARGS__;                    \
    return 0;                       \
  }
#define DOES_NOTHING(name) DOES(name, (), )
// The library defines kNotSupported, its own status for that.
#define REFUSES(name)       \
  extern "C" int name() {   \
    TELL_UNSUPPORTED(name); \
    return kNotSupported;   \
  }

// A handle that stands for nothing.
#define MAKES_HANDLES(create, destroy)              \
  DOES(create, (void** out), *out = std::malloc(1)) \
  DOES(destroy, (void* handle), std::free(handle))

using Unread = const void*;
