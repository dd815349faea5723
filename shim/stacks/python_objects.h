// Reads CPython's objects in place.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "stacks/interpreter.h"

namespace cudaclean::stacks {

template <class Value = const char*>
Value field(const void* object, int offset) {
  Value value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(object) + offset, sizeof value);
  return value;
}

// The start of a str, as much as is worth keeping. Bytes that Python escaped in a file's name are
// given back, so this may be invalid UTF-8.
std::string utf8_of(const Interpreter& python, const char* object);

// Both take null for the object.
std::string class_of(const Interpreter& python, const char* object);
bool has_base_named(const Interpreter& python, const char* object, std::string_view name);

}  // namespace cudaclean::stacks
