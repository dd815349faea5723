// The offsets that CPython publishes for debuggers, from 3.13: _Py_DebugOffsets.
#pragma once

#include <optional>

#include "stacks/python_layout.h"

namespace cudaclean::stacks {

// Empty if there is no such table at `runtime`, or it does not have the expected shape.
std::optional<PythonLayout> published_layout(const void* runtime, const char* code_type);

}  // namespace cudaclean::stacks
