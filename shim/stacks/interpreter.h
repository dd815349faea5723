// Finds the CPython interpreter of this process, if it has one whose layout we know.
#pragma once

#include "stacks/python_layout.h"
#include "support/loaded_objects.h"

namespace cudaclean::stacks {

// None of these functions needs the GIL.
struct Interpreter {
  PythonLayout layout;
  AddressRange binary;
  const void* runtime;
  char* code_type;
  const void* (*own_thread_state)();
  int (*is_finalizing)();
  int (*line_at)(const void* code, int offset);
};

// Null until one is found. Takes no lock.
const Interpreter* known_interpreter();

// Searches only if a library has been loaded since the last search. Takes the loader's lock.
void look_for_interpreter();

}  // namespace cudaclean::stacks
