#include "render/stack_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "diagnose/diagnosis.h"
#include "diagnose/frameworks.h"
#include "files.h"
#include "render/text.h"

namespace cudaclean {

namespace {

// Such as: 14 frames of PyTorch, CUDA
std::string folded(std::span<const Frame> frames) {
  std::string owners;
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    std::string owner(owner_of(*frame));
    const std::string& path = frame->python ? frame->file : frame->module;
    if (owner.empty()) owner = file_name(path);
    if (owners.find(owner) == std::string::npos)
      owners.append(owners.empty() ? "" : ", ").append(owner);
  }
  return counted(frames.size(), "frame") + " of " + owners;
}

}  // namespace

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
  return fmt::format("{} in {}+{:#x}", function, file_name(frame.module), frame.address);
}

std::string render_stack(const Stack& stack, size_t indent) {
  const std::string margin(indent, ' ');
  if (stack.empty()) return margin + styled(Style::kDim, "(no stack was recorded)") + "\n";
  const Frame* own = user_frame(stack);
  std::string text;
  if (own == nullptr) {
    for (const Frame& frame : stack) text += margin + printable(describe(frame)) + "\n";
    return text;
  }
  const auto start = stack.begin() + (own - stack.data());
  text = margin + styled(Style::kBold, describe(*own)) + "\n";
  if (start != stack.begin())
    text += margin + styled(Style::kDim, "  through " + folded({stack.begin(), start})) + "\n";
  const auto is_own = [](const Frame& frame) { return owner_of(frame).empty(); };
  // The frames beyond the user's outermost one only start the program or the thread.
  for (auto from = start + 1, next = from;
       (next = std::find_if(from, stack.end(), is_own)) != stack.end(); from = next + 1) {
    if (next != from) text += margin + styled(Style::kDim, "... " + folded({from, next})) + "\n";
    text += margin + "called by " + printable(describe(*next)) + "\n";
  }
  return text;
}

}  // namespace cudaclean
