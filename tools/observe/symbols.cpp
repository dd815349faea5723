#include "observe/symbols.h"

#include <fmt/core.h>
#include <unistd.h>

#include <utility>

#include "clock.h"
#include "observe/binary.h"
#include "observe/regular_file.h"
#include "observe/rights.h"
#include "source_line.h"

namespace cudaclean {
namespace {

constexpr size_t kMostForOthers = 128U << 20;
constexpr size_t kMostOpenForOthers = 32;

// Empty if the file is not the one that ran.
std::string source_of(const Ledger& ledger, const Frame& frame) {
  constexpr size_t kMostBytes = 4U << 20;
  struct stat status {};
  const Descriptor file = open_regular_file(frame.file.c_str(), status);
  const auto modified_ns = to_ns(status.st_mtim);
  if (!file || !frame.file.starts_with('/') || modified_ns > ledger.header.created_unix_ns)
    return {};
  std::string text(std::min(static_cast<size_t>(status.st_size), kMostBytes), '\0');
  text.resize(
      static_cast<size_t>(std::max<ssize_t>(0, pread(file.get(), text.data(), text.size(), 0))));
  return frame.line == 0 ? "" : std::string(source_line(text, frame.line));
}

}  // namespace

Symbols::Symbols(Names names) : names_(names) {}
Symbols::~Symbols() = default;

void Symbols::resolve_stacks(const Ledger& ledger) {
  const WithRightsOf owner(ledger.file_owner, ledger.file_group);
  if (owner.failed()) return;
  for (const auto& [ref, raw] : ledger.raw_stacks) {
    if (ref < kTensorRefs) resolve(ledger, ref, names_);
  }
}

const Stack& Symbols::shown(const Ledger& ledger, Ref ref) {
  const WithRightsOf owner(ledger.file_owner, ledger.file_group);
  if (owner.failed()) return ledger.stack(ref);
  resolve(ledger, ref, names_);
  if (user_frame(ledger.stack(ref)) == nullptr && ledger.stacks.erase(ref) > 0)
    resolve(ledger, ref, Names::kAll);
  const Stack& stack = ledger.stack(ref);
  if (const Frame* own = user_frame(stack); own != nullptr && own->source.empty())
    ledger.stacks[ref][static_cast<size_t>(own - stack.data())].source = source_of(ledger, *own);
  return stack;
}

void Symbols::resolve(const Ledger& ledger, Ref ref, Names names) {
  const auto found = ledger.raw_stacks.find(ref);
  if (found == ledger.raw_stacks.end() || ledger.stacks.contains(ref)) return;
  const RawStack& raw = found->second;
  // Another user's ledger could name one long path in millions of frames.
  size_t& spent = ledger.resolved_bytes;
  if (spent > kMostForOthers && ledger.file_owner != geteuid()) return;
  Stack& stack = ledger.stacks[ref];
  const Whose least_named = names == Names::kAll ? Whose::kFramework
                            : raw.python.empty() ? Whose::kInstalled
                                                 : Whose::kStarted;
  for (const ledger::Frame& frame : raw.shown_native())
    add_native(ledger, frame, least_named, stack);
  for (const ledger::Frame& frame : raw.python) stack.push_back(ledger.python_frame(frame));
  for (const Frame& frame : stack)
    spent += sizeof frame + frame.function.size() + frame.file.size() + frame.module.size();
}

void Symbols::add_native(const Ledger& ledger, const ledger::Frame& frame, Whose least_named,
                         Stack& stack) {
  const auto found = ledger.modules.find(frame.source);
  if (found == ledger.modules.end()) {
    stack.push_back(ledger.code_of(0));
    return;
  }
  const ledger::Module& module = found->second;
  const std::string& path = ledger.text(module.path);
  Frame unnamed = ledger.code_of(frame.source);
  unnamed.address = frame.position;
  if (unnamed.whose < least_named) return stack.push_back(std::move(unnamed));
  const std::string_view id(reinterpret_cast<const char*>(module.build_id),
                            std::min<size_t>(module.build_id_bytes, sizeof module.build_id));
  const std::string key = id.empty() ? fmt::format("{} {} {} {}", ledger.file_owner,
                                                   module.file_bytes, module.file_modified_ns, path)
                                     : fmt::format("{} {} {}", ledger.file_owner, id, path);
  if (binaries_.size() >= kMostOpenForOthers && !binaries_.contains(key) &&
      ledger.file_owner != geteuid())
    binaries_.clear();
  auto& binary = binaries_[key];
  if (!binary) binary = std::make_unique<Binary>(path, module);
  for (const Frame& named : binary->frames_at(frame.position))
    ledger.label(stack.emplace_back(named));
}

}  // namespace cudaclean
