#include "observe/symbols.h"

#include <fmt/core.h>
#include <grp.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include <utility>

#include "clock.h"
#include "observe/binary.h"
#include "observe/regular_file.h"
#include "pinned.h"
#include "units.h"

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

// Empty if the file is not the one that ran.
std::string source_of(const Process& process, const Frame& frame) {
  constexpr size_t kMostBytes = 4U << 20;
  constexpr size_t kMostLetters = 200;
  struct stat status {};
  const Descriptor file = open_regular_file(frame.file.c_str(), status);
  const auto modified_ns = to_ns(status.st_mtim);
  if (!file || !frame.file.starts_with('/') || modified_ns > process.header.created_unix_ns)
    return {};
  std::string text(std::min(static_cast<size_t>(status.st_size), kMostBytes), '\0');
  std::string_view rest(text.data(), static_cast<size_t>(std::max<ssize_t>(
                                         0, pread(file.get(), text.data(), text.size(), 0))));
  for (uint32_t line = 1; line < frame.line && !rest.empty(); ++line) take_until(rest, '\n');
  return frame.line == 0 ? ""
                         : std::string(trimmed(take_until(rest, '\n')).substr(0, kMostLetters));
}

}  // namespace

Symbols::Symbols(Names names) : names_(names) {}
Symbols::~Symbols() = default;

void Symbols::resolve_stacks(const Process& process) {
  const WithRightsOf owner(process);
  if (owner.failed()) return;
  for (const auto& [ref, raw] : process.raw_stacks) {
    if (ref < kTensorRefs) resolve(process, ref, names_);
  }
}

const Stack& Symbols::shown(const Process& process, Ref ref) {
  const WithRightsOf owner(process);
  if (owner.failed()) return process.stack(ref);
  resolve(process, ref, names_);
  if (user_frame(process.stack(ref)) == nullptr && process.stacks.erase(ref) > 0)
    resolve(process, ref, Names::kAll);
  const Stack& stack = process.stack(ref);
  if (const Frame* own = user_frame(stack); own != nullptr && own->source.empty())
    process.stacks[ref][static_cast<size_t>(own - stack.data())].source = source_of(process, *own);
  return stack;
}

// The Python frames take the place of the interpreter's native ones, which say nothing to a user.
void Symbols::resolve(const Process& process, Ref ref, Names names) {
  const auto found = process.raw_stacks.find(ref);
  if (found == process.raw_stacks.end() || process.stacks.contains(ref)) return;
  const RawStack& raw = found->second;
  // Another user's ledger could name one long path in millions of frames.
  size_t& spent = process.resolved_bytes;
  if (spent > kMostForOthers && process.file_owner != geteuid()) return;
  Stack& stack = process.stacks[ref];
  const size_t native = raw.python.empty() ? raw.native.size() : raw.interpreter_at;
  const Whose least_named = names == Names::kAll ? Whose::kFramework
                            : raw.python.empty() ? Whose::kInstalled
                                                 : Whose::kUser;
  for (size_t index = 0; index < native; ++index)
    add_native(process, raw.native[index], least_named, stack);
  for (const ledger::Frame& frame : raw.python) stack.push_back(process.python_frame(frame));
  for (const Frame& frame : stack)
    spent += sizeof frame + frame.function.size() + frame.file.size() + frame.module.size();
}

void Symbols::add_native(const Process& process, const ledger::Frame& frame, Whose least_named,
                         Stack& stack) {
  const auto found = process.modules.find(frame.source);
  if (found == process.modules.end()) {
    stack.emplace_back();
    return;
  }
  const ledger::Module& module = found->second;
  const std::string& path = process.text(module.path);
  Frame unnamed;
  unnamed.module = path;
  unnamed.address = frame.position;
  if (whose(unnamed) < least_named) return stack.push_back(std::move(unnamed));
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
