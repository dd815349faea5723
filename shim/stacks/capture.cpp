#include "stacks/capture.h"

#include <sys/stat.h>

#include <algorithm>
#include <bit>

#include "clock.h"
#include "stacks/native.h"
#include "support/loaded_objects.h"
#include "support/settings.h"

namespace cudaclean::stacks {
namespace {

std::atomic<uint64_t> unloads{0};

uint64_t mix(uint64_t hash, uint64_t value) {
  return std::rotl(hash, 23) + (value ^ (value >> 29)) * 0x9e3779b97f4a7c15;
}

Described::Module describe_module(const LoadedObject& object, ledger::Ref (*find)(uint64_t)) {
  Described::Module module;
  module.hash =
      mix(mix(mix(2, unloads), object.range().start), std::hash<std::string_view>()(object.path()));
  module.stored = find(module.hash);
  if (module.stored != 0) return module;
  // The loader's name may be empty or relative to a directory that the job has since left.
  if (object.path()[0] != '/') module.path = path_mapped_at(object.range().start);
  if (module.path.empty()) module.path = object.path();
  const auto id = object.build_id();
  if (!id.empty() && id.size() <= sizeof module.record.build_id) {
    module.record.build_id_bytes = static_cast<uint32_t>(id.size());
    std::ranges::copy(id, module.record.build_id);
  } else if (struct stat status{}; stat(module.path.c_str(), &status) == 0) {
    module.record.file_bytes = static_cast<uint64_t>(status.st_size);
    module.record.file_modified_ns = to_ns(status.st_mtim);
  }
  return module;
}

size_t frames_before(const Interpreter& python, std::span<void* const> native) {
  const auto interpreter = std::ranges::find_if(native, [&](void* address) {
    return python.binary.contains(reinterpret_cast<uintptr_t>(address));
  });
  return static_cast<size_t>(interpreter - native.begin());
}

// Unwinding is the larger part of a capture, so it goes only as deep as this thread has had to.
std::span<void*> capture_up_to(const Interpreter& python, std::span<void*> room) {
  thread_local size_t depth = 0;
  if (depth != 0) {
    const auto frames = capture_native(room.first(depth));
    if (frames_before(python, frames) < frames.size()) return frames;
  }
  const auto frames = capture_native(room);
  if (const size_t before = frames_before(python, frames); before < frames.size()) {
    depth = static_cast<size_t>(&frames[before] - room.data()) + 1;
  }
  return frames;
}

// The interpreter's native frames are dropped. They change as it optimises the code, and would
// split one line's allocations among several stacks.
void add_python_frames(std::span<void* const> native, Described& stack) {
  look_for_interpreter();
  const Interpreter* python = known_interpreter();
  if (python == nullptr) return;
  stack.python = copy_python_frames(*python);
  if (stack.python.empty()) return;
  stack.native.resize(frames_before(*python, native));
}

}  // namespace

Capture::Capture() : hash_(mix(1, unloads.load(std::memory_order_relaxed))) {
  const auto& wanted = settings();
  // Otherwise describe() looks: an interpreter that was loaded late makes the native stack new.
  if (wanted.python_stacks && !wanted.native_stacks) look_for_interpreter();
  const Interpreter* python = known_interpreter();
  const uint64_t python_hash = python != nullptr ? hash_python_frames(*python) : 0;
  if (wanted.native_stacks) {
    native_ = python_hash != 0 ? capture_up_to(*python, addresses_) : capture_native(addresses_);
  }
  hash_ = mix(hash_, python_hash);
  for (void* address : native_) hash_ = mix(hash_, reinterpret_cast<uintptr_t>(address));
}

Described Capture::describe(ledger::Ref (*find)(uint64_t)) const {
  Described stack;
  std::vector<LoadedObject> objects;
  for (void* frame : native_) {
    const auto address = reinterpret_cast<uintptr_t>(frame);
    auto object = std::ranges::find_if(
        objects, [&](const LoadedObject& known) { return known.range().contains(address); });
    if (object == objects.end()) {
      const auto found = LoadedObject::containing(address);
      if (!found) {
        stack.native.emplace_back();
        continue;
      }
      note_unwound_through(*found);
      stack.modules.push_back(describe_module(*found, find));
      object = objects.insert(objects.end(), *found);
    }
    stack.native.push_back({static_cast<int>(object - objects.begin()),
                            static_cast<uint32_t>(address - object->bias())});
  }
  if (settings().python_stacks) add_python_frames(native_, stack);
  return stack;
}

void note_library_unloaded() {
  ++unloads;
  forget_unloaded_code();
}

}  // namespace cudaclean::stacks
