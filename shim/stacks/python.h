// The calling thread's Python frames, read without the GIL: while the thread is in our hands they
// cannot change, and they keep their code objects alive.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stacks/interpreter.h"

namespace cudaclean::stacks {

struct PythonFrame {
  std::string function;
  std::string file;
  uint32_t line = 0;
};

// Equal for two stacks only if they read the same, and 0 for none. Copies nothing and looks up no
// line.
uint64_t hash_python_frames(const Interpreter& python);

// Whether the layout leads through this thread's frames to names of `text_type`. Cannot crash on a
// wrong one. Empty if the thread has no frame to try it on.
std::optional<bool> try_layout(const Interpreter& python, const void* text_type);

// Innermost first. With `only_inner`, no more than that many.
std::vector<PythonFrame> copy_python_frames(const Interpreter& python, size_t only_inner = 0);

}  // namespace cudaclean::stacks
