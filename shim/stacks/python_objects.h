// Reads CPython's objects in place, with none of its functions.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "stacks/python_layout.h"

namespace cudaclean::stacks {

template <class Value = const char*>
Value field(const void* object, int offset) {
  Value value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(object) + offset, sizeof value);
  return value;
}

// The start of a str, as much as is worth keeping. Bytes that Python escaped in a file's name are
// given back, so this may be invalid UTF-8.
std::string utf8_of(const PythonLayout& layout, const char* object);

}  // namespace cudaclean::stacks
