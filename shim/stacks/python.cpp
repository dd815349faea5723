#include "stacks/python.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "files.h"
#include "stacks/cells.h"
#include "stacks/code_reuse.h"
#include "stacks/python_objects.h"

namespace cudaclean::stacks {
namespace {

// Of a deeper stack, the middle is left out: the user's own code tends to be at either end.
constexpr size_t kInnerFrames = 192;
constexpr size_t kOuterFrames = 64;
constexpr size_t kMostFrames = 1U << 20;
constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
constexpr int kAbsent = PythonLayout::kAbsent;

// Shutdown frees the states of all other threads, also of those that are in the driver.
bool state_is_alive(const Interpreter& python, const void* state) {
  const void* finalizer = python.finalizer();
  return __builtin_expect(finalizer == nullptr, 1) || finalizer == state;
}

// Null if the thread has none.
const char* innermost_frame(const Interpreter& python, const void* state) {
  if (state == nullptr || !state_is_alive(python, state)) return nullptr;
  const char* frame = field(state, python.layout.thread_frame);
  if (frame == nullptr || python.layout.cframe_frame == kAbsent) return frame;
  return state_is_alive(python, state) ? field(frame, python.layout.cframe_frame) : nullptr;
}

bool is_interpreters_own(const PythonLayout& layout, const char* frame) {
  return layout.first_owner_inner != kAbsent &&
         field<uint8_t>(frame, layout.frame_owner) >= layout.first_owner_inner;
}

const char* object_at(const char* frame, int offset) {
  constexpr uintptr_t kTagBits = 3;  // of a stack reference, from 3.14
  return reinterpret_cast<const char*>(field<uintptr_t>(frame, offset) & ~kTagBits);
}

const char* code_of(const PythonLayout& layout, const char* frame) {
  return object_at(frame, layout.frame_code);
}

// Calls `visit` with each of the thread's frames, innermost first, for as long as it returns true.
template <class Visit>
void for_each_frame(const Interpreter& python, Visit visit) {
  const void* state = python.own_thread_state();
  const char* frame = innermost_frame(python, state);
  for (size_t left = kMostFrames; frame != nullptr && left > 0 && state_is_alive(python, state);
       --left, frame = field(frame, python.layout.frame_previous)) {
    if (!is_interpreters_own(python.layout, frame) && !visit(frame)) return;
  }
}

bool takes_self(const Interpreter& python, const char* code) {
  if (python.layout.code_local_names == kAbsent) return false;
  const char* names = field(code, python.layout.code_local_names);
  return python.tuple_size(names) > 0 && utf8_of(python, python.tuple_item(names, 0)) == "self";
}

// The frame's code must take one. Null if the function has deleted it.
const char* self_of(const Interpreter& python, const char* frame) {
  const PythonLayout& layout = python.layout;
  const char* self = object_at(frame, layout.frame_locals);
  // A variable that an inner function uses lies in a cell, which each call makes anew.
  if (self != nullptr && field(self, layout.object_type) == python.cell_type)
    return field(self, layout.object_type + static_cast<int>(sizeof self));
  return self;
}

// A position in the thread's frames. Like a traceback, it passes over those that are the
// interpreter's own or not yet started.
class Cursor {
 public:
  explicit Cursor(const Interpreter& python) : python_(python), state_(python.own_thread_state()) {
    settle(innermost_frame(python, state_));
  }
  explicit operator bool() const { return frame_ != nullptr; }
  void advance() { settle(field(frame_, python_.layout.frame_previous)); }
  const char* code() const { return code_; }
  int line() const { return python_.locate != nullptr ? line_ : python_.line_at(code_, offset_); }

 private:
  void settle(const char* frame) {
    if (frame != nullptr && !state_is_alive(python_, state_)) frame = nullptr;
    while (frame != nullptr && !read(frame)) frame = field(frame, python_.layout.frame_previous);
    frame_ = frame;
  }

  bool read(const char* frame) {
    const PythonLayout& layout = python_.layout;
    if (is_interpreters_own(layout, frame)) return false;
    code_ = code_of(layout, frame);
    if (code_ == nullptr || field(code_, layout.object_type) != python_.code_type) return false;
    if (python_.locate != nullptr) {
      int unused = 0;
      python_.locate(code_, python_.offset_in(frame), &line_, &unused, &unused, &unused);
      return line_ >= 0;  // what runs before a function's start, and after __init__, has none
    }
    if (layout.code_instructions == kAbsent) {
      offset_ = field<int>(frame, layout.frame_instruction) * layout.index_bytes;
      return true;
    }
    offset_ = static_cast<int>(field(frame, layout.frame_instruction) -
                               (code_ + layout.code_instructions));
    return field<uint8_t>(frame, layout.frame_owner) == layout.owner_generator ||
           offset_ >= field<int>(code_, layout.code_first_traceable) * layout.index_bytes;
  }

  const Interpreter& python_;
  const void* state_;
  const char* frame_ = nullptr;
  const char* code_ = nullptr;
  int offset_ = 0;  // of the instruction, in bytes
  int line_ = 0;
};

// Each frame waits for this, so it has one narrow product. The rotation brings the high bits, which
// that mixes best, down to where the next product spreads them.
uint64_t blend(uint64_t hash, uint64_t value) { return (std::rotl(hash, 29) ^ value) * kOdd; }

// Reads the frames alone. Their code objects would each cost a cache miss.
template <class Keep>
uint64_t hash_frames(const Interpreter& shared, uint64_t parts, Keep keep) {
  const Interpreter python = shared;  // or its offsets are read again after each atomic load
  const PythonLayout& layout = python.layout;
  uint64_t hash = 0;
  for_each_frame(python, [&](const char* frame) {
    const char* code = code_of(layout, frame);
    // An index, or the low half of a pointer into the code.
    uint64_t place = field<uint32_t>(frame, layout.frame_instruction);
    if ((parts & part_of(code)) != 0) [[unlikely]]
      place |= uint64_t{generation_of(code).load(std::memory_order_relaxed)} << 32;
    hash = blend(hash, reinterpret_cast<uintptr_t>(code) * kOdd + place);
    keep(frame);
    return true;
  });
  return hash;
}

}  // namespace

uint64_t hash_python_frames(const Interpreter& python) {
  return hash_frames(python, parts_with_generations, [](const char* /*unused*/) {});
}

[[gnu::hot, gnu::flatten]] uint64_t hash_python_frames(const Interpreter& python,
                                                       InnerFrames& inner) {
  const char** next = inner.data();
  const auto keep = [&](const char* frame) {
    if (next != inner.end()) [[likely]]
      *next++ = frame;
  };
  const uint64_t parts = parts_with_generations;
  if (parts == 0) [[likely]]
    return hash_frames(python, 0, keep);
  return hash_frames(python, parts, keep);
}

uint64_t hash_instructions(const Interpreter& python) {
  return hash_frames(python, 0, [](const char* /*unused*/) {});
}

ModelFrames find_model_frames(const Interpreter& python, std::string& module) {
  constexpr std::string_view kLoading =
      "__init__ _apply deepcopy from_pretrained load_state_dict load_file _load load_tensor";
  const PythonLayout& layout = python.layout;
  ModelFrames found;
  uint64_t bit = 1;
  for_each_frame(python, [&](const char* frame) {
    const char* code = code_of(layout, frame);
    const bool is_code = code != nullptr && field(code, layout.object_type) == python.code_type;
    const std::string name = is_code ? utf8_of(python, field(code, layout.code_name)) : "";
    if (name == "forward") {
      const bool has_self = takes_self(python, code);
      if (has_self) found.with_self |= bit;
      if (++found.depth == 1 && has_self) module = class_of(python, self_of(python, frame));
    } else if (found.depth == 0 && is_among(name, kLoading)) {
      ++found.loads;
      found.builds_module |= name == "__init__" && takes_self(python, code) &&
                             has_base_named(python, self_of(python, frame), "Module");
    } else if (found.depth == 0 && name == "wrapper") {  // PyTorch puts it around every step()
      found.optimizes |=
          utf8_of(python, field(code, layout.code_file)).ends_with("/torch/optim/optimizer.py");
    }
    bit <<= 1;
    return std::max(found.depth, found.loads) < UINT8_MAX;
  });
  return found;
}

[[gnu::hot, gnu::flatten]] uint64_t hash_modules(const Interpreter& python,
                                                 const InnerFrames& inner, uint64_t with_self) {
  uint64_t hash = 0;
  for (; with_self != 0 && python.finalizer() == nullptr; with_self &= with_self - 1) {
    const char* frame = inner[static_cast<size_t>(std::countr_zero(with_self))];
    hash = blend(hash, reinterpret_cast<uintptr_t>(self_of(python, frame)));
  }
  return hash;
}

std::optional<bool> try_layout(const Interpreter& python, const void* text_type) {
  const PythonLayout& layout = python.layout;
  bool readable = true;
  const auto pointer = [&](const void* object, int offset) {
    const char* value = nullptr;
    const iovec to{static_cast<void*>(&value), sizeof value};
    const iovec from{reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(object) + offset),
                     sizeof value};
    readable = readable && process_vm_readv(getpid(), &to, 1, &from, 1, 0) == sizeof value;
    return value;
  };
  const void* state = python.own_thread_state();
  const char* frame = state != nullptr ? pointer(state, layout.thread_frame) : nullptr;
  bool any = false;
  for (size_t left = kMostFrames; frame != nullptr && left > 0;
       --left, frame = pointer(frame, layout.frame_previous)) {
    for (const int offset : {layout.frame_owner, layout.frame_code}) pointer(frame, offset);
    if (!readable) return false;
    if (is_interpreters_own(layout, frame)) continue;
    const char* code = code_of(layout, frame);
    any = true;
    if (pointer(code, layout.object_type) != python.code_type ||
        pointer(pointer(code, layout.code_name), layout.object_type) != text_type ||
        pointer(pointer(code, layout.code_file), layout.object_type) != text_type) {
      return false;
    }
  }
  if (readable && !any) return std::nullopt;
  return readable && frame == nullptr;
}

std::vector<PythonFrame> copy_python_frames(const Interpreter& python, size_t only_inner) {
  for_each_frame(python, [&](const char* frame) {
    watch_code(code_of(python.layout, frame));
    return true;
  });
  std::vector<PythonFrame> frames;
  const auto copy = [&](const Cursor& frame) {
    const auto text = [&](int offset) { return utf8_of(python, field(frame.code(), offset)); };
    frames.push_back({text(python.layout.code_name), text(python.layout.code_file),
                      static_cast<uint32_t>(std::max(frame.line(), 0))});
    name_if_in_cell(frames.back());
  };
  Cursor cursor(python);
  for (; cursor && frames.size() < (only_inner != 0 ? only_inner : kInnerFrames); cursor.advance())
    copy(cursor);
  if (only_inner != 0) return frames;
  size_t left = 0;
  for (Cursor ahead = cursor; ahead && left < kMostFrames; ahead.advance()) ++left;
  if (left > kOuterFrames) frames.push_back({"(frames left out)", "", 0});
  for (; cursor && left > 0; --left, cursor.advance()) {
    if (left <= kOuterFrames) copy(cursor);
  }
  return frames;
}

}  // namespace cudaclean::stacks
