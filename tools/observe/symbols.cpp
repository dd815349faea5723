#include "observe/symbols.h"

#include <fmt/core.h>
#include <grp.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include <utility>

#include "observe/binary.h"
#include "pinned.h"

namespace cudaclean {
namespace {

constexpr size_t kMostForOthers = 128U << 20;
constexpr size_t kMostOpenForOthers = 32;

// A ledger may name any file, so root opens them with no more rights than the ledger's owner has.
class WithRightsOf : Pinned {
 public:
  explicit WithRightsOf(const Process& process)
      : lowered_(geteuid() == 0 && process.file_owner != 0) {
    if (!lowered_) return;
    setgroups(0, nullptr);
    setfsgid(process.file_group);
    setfsuid(process.file_owner);
    // These calls report no error, and fail where root lacks CAP_SETUID.
    failed_ = static_cast<uid_t>(setfsuid(static_cast<uid_t>(-1))) != process.file_owner;
  }
  bool failed() const { return failed_; }
  ~WithRightsOf() {
    if (!lowered_) return;
    setfsuid(0);
    setfsgid(getegid());
  }

 private:
  bool lowered_;
  bool failed_ = false;
};

Frame python_frame(const Process& process, const ledger::Frame& raw) {
  Frame frame;
  frame.python = true;
  frame.line = raw.position;
  if (const auto function = process.functions.find(raw.source);
      function != process.functions.end()) {
    frame.function = process.text(function->second.name);
    frame.file = process.text(function->second.file);
  }
  return frame;
}

}  // namespace

Symbols::Symbols() = default;
Symbols::~Symbols() = default;

void Symbols::resolve_stacks(Process& process) {
  const WithRightsOf owner(process);
  if (owner.failed()) return;
  for (const auto& [ref, raw] : process.raw_stacks) resolve(process, ref);
}

void Symbols::resolve_stack(Process& process, Ref ref) {
  const WithRightsOf owner(process);
  if (!owner.failed()) resolve(process, ref);
}

// The Python frames take the place of the interpreter's native ones, which say nothing to a user.
void Symbols::resolve(Process& process, Ref ref) {
  const auto found = process.raw_stacks.find(ref);
  if (found == process.raw_stacks.end() || process.stacks.contains(ref)) return;
  const RawStack& raw = found->second;
  // Another user's ledger could name one long path in millions of frames.
  size_t& spent = process.resolved_bytes;
  if (spent > kMostForOthers && process.file_owner != geteuid()) return;
  Stack& stack = process.stacks[ref];
  const size_t native = raw.python.empty() ? raw.native.size() : raw.interpreter_at;
  for (size_t index = 0; index < native; ++index) add_native(process, raw.native[index], stack);
  for (const ledger::Frame& frame : raw.python) stack.push_back(python_frame(process, frame));
  for (const Frame& frame : stack)
    spent += sizeof frame + frame.function.size() + frame.file.size() + frame.module.size();
}

void Symbols::add_native(const Process& process, const ledger::Frame& frame, Stack& stack) {
  const auto found = process.modules.find(frame.source);
  if (found == process.modules.end()) {
    stack.emplace_back();
    return;
  }
  const ledger::Module& module = found->second;
  const std::string& path = process.text(module.path);
  const std::string_view id(reinterpret_cast<const char*>(module.build_id),
                            std::min<size_t>(module.build_id_bytes, sizeof module.build_id));
  const std::string key = id.empty() ? fmt::format("{} {} {} {}", process.file_owner,
                                                   module.file_bytes, module.file_modified_ns, path)
                                     : fmt::format("{} {} {}", process.file_owner, id, path);
  if (binaries_.size() >= kMostOpenForOthers && !binaries_.contains(key) &&
      process.file_owner != geteuid())
    binaries_.clear();
  auto& binary = binaries_[key];
  if (!binary) binary = std::make_unique<Binary>(path, module);
  const Stack& frames = binary->frames_at(frame.position);
  stack.insert(stack.end(), frames.begin(), frames.end());
}

}  // namespace cudaclean
