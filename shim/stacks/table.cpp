#include "stacks/table.h"

#include <span>

namespace cudaclean::stacks {
namespace {

constexpr size_t kMostHashes = 1U << 18;

template <class Value>
std::string_view bytes_of(std::span<const Value> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace

size_t Described::most_bytes() const {
  constexpr size_t kAroundTexts = 80;  // the records that hold or name one module or function
  size_t bytes = sizeof(ledger::Stack) + native.size() * sizeof(ledger::Frame);
  for (const Module& module : modules) bytes += kAroundTexts + module.path.size();
  for (const PythonFrame& frame : python)
    bytes += kAroundTexts + frame.function.size() + frame.file.size() +
             (frame.source.empty() ? 0 : kAroundTexts + frame.source.size());
  return bytes;
}

ledger::Ref Table::find(uint64_t hash) const {
  const auto found = by_hash_.find(hash);
  return found != by_hash_.end() ? found->second : 0;
}

template <class Record>
ledger::Ref Table::intern(const Record& record, std::string_view tail) {
  std::string content(1, static_cast<char>(Record::kType));
  content.append(bytes_of(std::span(&record, 1))).append(tail);
  ledger::Ref& ref = by_content_[content];
  if (ref == 0) ref = writer_.append(record, tail);
  return ref;
}

ledger::Ref Table::add(uint64_t hash, const Described& stack, ledger::Ref outer) {
  std::vector<ledger::Ref> modules;
  modules.reserve(stack.modules.size());
  for (const Described::Module& module : stack.modules) {
    modules.push_back(module.stored);
    if (module.stored != 0) continue;
    ledger::Module record = module.record;
    record.path = writer_.intern(module.path);
    by_hash_[module.hash] = modules.back() = intern(record);
  }
  std::vector<ledger::Frame> frames;
  frames.reserve(stack.native.size() + stack.python.size());
  for (const Described::NativeFrame& frame : stack.native) {
    frames.push_back(
        {frame.module < 0 ? 0 : modules[static_cast<size_t>(frame.module)], frame.position});
  }
  for (const PythonFrame& frame : stack.python) {
    ledger::Function function{};
    function.name = writer_.intern(frame.function);
    function.file = writer_.intern(frame.file);
    frames.push_back({intern(function), frame.line});
    if (!frame.source.empty()) {
      intern(ledger::SourceLine{
          {}, frames.back().source, frame.line, writer_.intern(frame.source), 0});
    }
  }
  if (outer != 0) {
    const auto& callers = writer_.at<ledger::Stack>(outer);
    const auto* first = &writer_.at<ledger::Frame>(outer + sizeof callers) + callers.native_frames;
    frames.insert(frames.end(), first, first + callers.python_frames);
  }
  ledger::Stack record{};
  record.python_frames = static_cast<uint16_t>(frames.size() - stack.native.size());
  record.native_frames = static_cast<uint16_t>(stack.native.size());
  record.interpreter_at = record.native_frames;
  const ledger::Ref ref = intern(record, bytes_of<ledger::Frame>(frames));
  if (by_hash_.size() >= kMostHashes) by_hash_.clear();  // each dlclose makes the old ones dead
  if (ref != 0) by_hash_[hash] = ref;
  return ref;
}

}  // namespace cudaclean::stacks
