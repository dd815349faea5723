#include "render/stack_text.h"

#include <fmt/core.h>

#include "render/text.h"

namespace cudaclean {

std::string describe(const Frame& frame) {
  if (frame.changed) {
    return fmt::format("{}+{:#x} (the file has changed or is gone)", frame.module, frame.address);
  }
  std::string function = frame.function.empty() ? "?" : frame.function;
  if (!frame.file.empty()) {
    return fmt::format("{} at {}:{}{}", function, frame.file, frame.line,
                       frame.inlined ? " (inlined)" : "");
  }
  if (frame.module.empty()) return function;
  return fmt::format("{} in {}+{:#x}", function, frame.module.substr(frame.module.rfind('/') + 1),
                     frame.address);
}

std::string render_stack(const Stack& stack, size_t indent) {
  const std::string margin(indent, ' ');
  if (stack.empty()) return margin + styled(Style::kDim, "(no stack was recorded)") + "\n";
  std::string text;
  for (const Frame& frame : stack) text += margin + printable(describe(frame)) + "\n";
  return text;
}

}  // namespace cudaclean
