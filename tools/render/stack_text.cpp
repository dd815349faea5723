#include "render/stack_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "files.h"
#include "holders/diagnosis.h"
#include "observe/own_code.h"
#include "render/text.h"

namespace cudaclean {

namespace {

// Such as: 14 frames of transformers, PyTorch, CUDA
std::string folded(std::span<const Frame> frames, const Frame& own) {
  std::vector<std::string_view> owners;
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    std::string_view owner = owner_of(*frame, &own);
    if (owner.empty()) owner = file_name(frame->python ? frame->file : frame->module);
    if (!owner.empty() && std::ranges::count(owners, owner) == 0) owners.push_back(owner);
  }
  std::string text = counted(frames.size(), "frame");
  for (const std::string_view& owner : owners)
    text.append(&owner == owners.data() ? " of " : ", ").append(owner);
  return text;
}

std::string described_as(const Frame& frame, std::string function) {
  if (frame.changed) {
    return fmt::format("{}+{:#x} (the file has changed or is gone)", frame.module, frame.address);
  }
  if (function.empty()) function = "?";
  if (!frame.file.empty()) {
    return fmt::format("{} at {}:{}{}", function, frame.file, frame.line,
                       frame.inlined ? " (inlined)" : "");
  }
  if (frame.module.empty()) return function;
  return fmt::format("{} in {}+{:#x}", function, file_name(frame.module), frame.address);
}

// What the user's line called, and then the user's lines that called it. The frames beyond their
// outermost one only start the program or the thread.
std::vector<std::string> lines_around(const Stack& stack, const Frame& own) {
  std::vector<std::string> lines;
  const auto start = stack.begin() + (&own - stack.data());
  if (const std::span inside(stack.begin(), start); !inside.empty()) {
    std::string through = "through " + folded(inside, own);
    const auto package = std::ranges::find_if(inside, [](const Frame& frame) {
      return frame.python && frame.whose != Whose::kFramework;
    });
    if (package != inside.end())
      through += fmt::format(", at {}:{}", file_name(package->file), package->line);
    lines.push_back(styled(Style::kDim, through));
  }
  const auto is_own = [&](const Frame& frame) { return owner_of(frame, &own).empty(); };
  for (auto from = start + 1, next = from;
       (next = std::find_if(from, stack.end(), is_own)) != stack.end(); from = next + 1) {
    if (next != from) lines.push_back(styled(Style::kDim, "... " + folded({from, next}, own)));
    lines.push_back("called by " + printable(describe(*next)));
  }
  return lines;
}

}  // namespace

std::string short_function(const Frame& frame) {
  constexpr size_t kMostLetters = 72;
  if (frame.function.size() <= kMostLetters) return frame.function;
  std::string name;
  int depth = 0;
  for (const char letter : frame.function) {
    if (letter == '<' || letter == '(') ++depth;
    if (depth == 0) name += letter;
    if (letter == '>' || letter == ')') depth = std::max(0, depth - 1);
  }
  return name.size() <= kMostLetters ? name : "..." + name.substr(name.size() - kMostLetters + 3);
}

std::string describe(const Frame& frame) { return described_as(frame, short_function(frame)); }

std::string render_stack(const Stack& stack, size_t indent, Frames frames) {
  const std::string margin(indent, ' ');
  if (stack.empty()) return margin + styled(Style::kDim, "(no stack was recorded)") + "\n";
  const Frame* own = user_frame(stack);
  std::string text;
  if (own == nullptr || frames == Frames::kAll) {
    for (const Frame& frame : stack) {
      text += margin +
              printable(frames == Frames::kAll ? described_as(frame, frame.function)
                                               : describe(frame)) +
              "\n";
    }
    return text;
  }
  text = margin + styled(Style::kBold, describe(*own)) + "\n";
  if (!own->source.empty()) text += margin + "    " + printable(own->source) + "\n";
  return text + render_surroundings(stack, indent, SIZE_MAX);
}

std::string render_surroundings(const Stack& stack, size_t indent, size_t most) {
  const Frame* own = user_frame(stack);
  std::vector<std::string> lines;
  if (own != nullptr) {
    lines = lines_around(stack, *own);
  } else {
    for (const Frame& frame : stack) lines.push_back(printable(describe(frame)));
  }
  if (lines.size() > most) {
    lines.resize(most - 1);
    lines.push_back(styled(Style::kDim, "... --native shows every frame"));
  }
  std::string text;
  for (const std::string& line : lines) text.append(indent, ' ').append(line).append("\n");
  return text;
}

}  // namespace cudaclean
