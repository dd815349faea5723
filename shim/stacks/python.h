// The calling thread's Python frames, read without the GIL: while the thread is in our hands they
// cannot change, and they keep their code objects alive.
#pragma once

#include <array>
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
  std::string source{};  // only of a notebook's cell
};

// What a stack tells of the model that it is in.
struct ModelFrames {
  uint64_t with_self = 0;  // a bit for each `forward(self, ...)` among the innermost 64 frames
  uint8_t depth = 0;       // how many calls of `forward` it is under
  // Inside the innermost of those: under how many calls that build, load, copy or move a model, and
  // whether under an optimizer's step.
  uint8_t loads = 0;
  bool optimizes = false;
  bool builds_module = false;  // one of those calls is the constructor of a torch.nn.Module
};
// `module` gets the class of the innermost `forward`, if it has a `self`.
ModelFrames find_model_frames(const Interpreter& python, std::string& module);

// The innermost frames, as far as there are any.
using InnerFrames = std::array<const char*, 64>;

// Tells the objects that those frames have as `self` from others. The stack must be the same.
uint64_t hash_modules(const Interpreter& python, const InnerFrames& inner, uint64_t with_self);

// Equal for two stacks only if they read the same, and 0 for none. Copies nothing and looks up no
// line.
uint64_t hash_python_frames(const Interpreter& python);
uint64_t hash_python_frames(const Interpreter& python, InnerFrames& inner);

// That hash can change when other code is freed. This one cannot, but may be equal for two stacks
// whose code had the same addresses.
uint64_t hash_instructions(const Interpreter& python);

// Whether the layout leads through this thread's frames to names of `text_type`. Cannot crash on a
// wrong one. Empty if the thread has no frame to try it on.
std::optional<bool> try_layout(const Interpreter& python, const void* text_type);

// Innermost first. With `only_inner`, no more than that many.
std::vector<PythonFrame> copy_python_frames(const Interpreter& python, size_t only_inner = 0);

}  // namespace cudaclean::stacks
