// Reads CPython's strings and bytes in place, with none of its functions.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "stacks/python_layout.h"

namespace cudaclean::stacks {

template <class Value = const char*>
Value field(const void* object, int offset) {
  Value value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(object) + offset, sizeof value);
  return value;
}

std::string_view bytes_in(const PythonLayout& layout, const char* object);

// The start of a str, as much as is worth keeping.
struct PythonText {
  PythonText(const PythonLayout& layout, const char* object);
  // Bytes that Python escaped in a file's name are given back, so this may be invalid UTF-8.
  std::string utf8() const;

  std::string_view characters;
  size_t width = 1;  // bytes for each
};

}  // namespace cudaclean::stacks
