#include "stacks/python.h"

#include <algorithm>
#include <atomic>

#include "stacks/code_reuse.h"
#include "stacks/python_objects.h"

namespace cudaclean::stacks {
namespace {

// Of a deeper stack, the middle is left out: the user's own code tends to be at either end.
constexpr size_t kInnerFrames = 192;
constexpr size_t kOuterFrames = 64;
constexpr size_t kMostFrames = 1U << 20;
constexpr int kAbsent = PythonLayout::kAbsent;

// Shutdown frees the states of all other threads, also of those that are in the driver.
bool state_is_alive(const Interpreter& python, const void* state) {
  std::atomic_thread_fence(std::memory_order_acquire);
  return python.is_finalizing() == 0 ||
         field(python.runtime, python.layout.runtime_finalizer) == state;
}

// A position in the thread's frames. Like a traceback, it passes over those that are the
// interpreter's own or not yet started.
class Cursor {
 public:
  explicit Cursor(const Interpreter& python) : python_(python), state_(python.own_thread_state()) {
    if (state_ == nullptr || !state_is_alive(python, state_)) return;
    const char* frame = field(state_, python.layout.thread_frame);
    if (frame != nullptr && python.layout.cframe_frame != kAbsent) {
      if (!state_is_alive(python, state_)) return;
      frame = field(frame, python.layout.cframe_frame);
    }
    settle(frame);
  }
  explicit operator bool() const { return frame_ != nullptr; }
  void advance() { settle(field(frame_, python_.layout.frame_previous)); }
  const char* code() const { return code_; }
  int offset() const { return offset_; }  // of the instruction, in bytes

 private:
  void settle(const char* frame) {
    if (frame != nullptr && !state_is_alive(python_, state_)) frame = nullptr;
    while (frame != nullptr && !read(frame)) frame = field(frame, python_.layout.frame_previous);
    frame_ = frame;
  }

  bool read(const char* frame) {
    const PythonLayout& layout = python_.layout;
    const int owner = layout.frame_owner != kAbsent ? field<uint8_t>(frame, layout.frame_owner) : 0;
    if (layout.first_owner_inner != kAbsent && owner >= layout.first_owner_inner) return false;
    constexpr uintptr_t kTagBits = 3;  // of a stack reference, from 3.14
    code_ = reinterpret_cast<const char*>(field<uintptr_t>(frame, layout.frame_code) & ~kTagBits);
    if (code_ == nullptr || field(code_, layout.object_type) != python_.code_type) return false;
    if (layout.code_instructions == kAbsent) {
      offset_ = field<int>(frame, layout.frame_instruction) * layout.index_bytes;
      return true;
    }
    offset_ = static_cast<int>(field(frame, layout.frame_instruction) -
                               (code_ + layout.code_instructions));
    return owner == layout.owner_generator ||
           offset_ >= field<int>(code_, layout.code_first_traceable) * layout.index_bytes;
  }

  const Interpreter& python_;
  const void* state_;
  const char* frame_ = nullptr;
  const char* code_ = nullptr;
  int offset_ = 0;
};

template <class OnFrame, class OnGap>
void walk(const Interpreter& python, OnFrame on_frame, OnGap on_gap) {
  Cursor cursor(python);
  for (size_t count = 0; cursor && count < kInnerFrames; ++count, cursor.advance())
    on_frame(cursor);
  size_t left = 0;
  for (Cursor ahead = cursor; ahead && left < kMostFrames; ahead.advance()) ++left;
  if (left > kOuterFrames) on_gap();
  for (; cursor && left > 0; --left, cursor.advance()) {
    if (left <= kOuterFrames) on_frame(cursor);
  }
}

uint64_t blend(uint64_t first, uint64_t second) {
  const auto product =
      static_cast<__uint128_t>(first ^ 0x9e3779b97f4a7c15) * (second ^ 0xd6e8feb86659fd93);
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

uint64_t hash_frame(const Cursor& frame) {
  const uint64_t generation = generation_of(frame.code()).load(std::memory_order_relaxed);
  return blend(reinterpret_cast<uintptr_t>(frame.code()),
               generation << 32 | static_cast<uint32_t>(frame.offset()));
}

}  // namespace

[[gnu::flatten]] uint64_t hash_python_frames(const Interpreter& python) {
  uint64_t hash = 0;
  walk(
      python, [&](const Cursor& frame) { hash = blend(hash, hash_frame(frame)); },
      [&] { hash = blend(hash, 0); });
  return hash;
}

std::vector<PythonFrame> copy_python_frames(const Interpreter& python) {
  std::vector<PythonFrame> frames;
  const auto copy = [&](const Cursor& frame) {
    const auto text = [&](int offset) {
      return utf8_of(python.layout, field(frame.code(), offset));
    };
    const int line = python.line_at(frame.code(), frame.offset());
    frames.push_back({text(python.layout.code_name), text(python.layout.code_file),
                      static_cast<uint32_t>(std::max(line, 0))});
  };
  walk(python, copy, [&] { frames.push_back({"(frames left out)", "", 0}); });
  return frames;
}

}  // namespace cudaclean::stacks
