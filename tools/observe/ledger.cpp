#include "observe/ledger.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "observe/own_code.h"

namespace cudaclean {
namespace {

template <class Map>
const typename Map::mapped_type& find_or_empty(const Map& map, Ref ref) {
  static const typename Map::mapped_type empty{};
  const auto found = map.find(ref);
  return found != map.end() ? found->second : empty;
}

template <class Enum, size_t kCount>
const char* pick(const std::array<const char*, kCount>& names, Enum value) {
  return static_cast<size_t>(value) < kCount ? names[static_cast<size_t>(value)] : "unknown";
}

}  // namespace

uint64_t Tensors::reserved_bytes() const {
  return std::accumulate(std::begin(pools.reserved_bytes), std::end(pools.reserved_bytes),
                         uint64_t{0});
}

uint64_t Ledger::swept_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [ref, site] : sites) {
    if (account_of(site.kind) == ledger::Account::kDevice) bytes += site.swept_bytes;
  }
  return bytes;
}

bool Ledger::has_active_context() const {
  return std::ranges::count(contexts, ledger::ContextState::kActive, &ledger::Context::state) > 0;
}

std::vector<ledger::Failure> Ledger::latest_failures() const {
  const ledger::Failures& all = header.out_of_memory;
  std::vector<ledger::Failure> latest;
  for (uint64_t back = std::min<uint64_t>(all.count, ledger::kLatestFailures); back > 0; --back) {
    latest.push_back(all.latest[(all.count - back) % ledger::kLatestFailures]);
  }
  return latest;
}

const std::string& Ledger::text(Ref ref) const { return find_or_empty(texts, ref); }

const std::string& Ledger::gpu_uuid(uint8_t ordinal) const {
  return ordinal < gpus.size() ? gpus[ordinal].uuid : text(0);
}

const Stack& Ledger::stack(Ref ref) const { return find_or_empty(stacks, ref); }

// A writer that is running, or was killed, may have moved only some of the points.
ledger::Rises Ledger::rises_of(const ledger::Floor& floor) const {
  ledger::Rises all = find_or_empty(rises, floor.rises);
  const size_t stored = std::min<size_t>(std::exchange(all.count, 0), ledger::kRisePoints);
  for (ledger::Rise last; const ledger::Rise& rise : std::span(all.points).first(stored)) {
    if (rise.step > last.step && rise.run > last.run) last = all.points[all.count++] = rise;
  }
  if (all.count > 0) all.points[all.count - 1].low = floor.low;
  return all;
}

Frame Ledger::unlabelled_code(Ref ref) const {
  const ledger::Function& function = find_or_empty(functions, ref);
  Frame frame;
  frame.python = functions.contains(ref);
  frame.function = text(function.name);
  frame.file = text(function.file);
  frame.module = text(find_or_empty(modules, ref).path);
  return frame;
}

const Frame& Ledger::code_of(Ref ref) const {
  if (!functions.contains(ref) && !modules.contains(ref)) ref = 0;
  const auto [entry, is_new] = code.try_emplace(ref);
  if (is_new) label(entry->second = unlabelled_code(ref));
  return entry->second;
}

void Ledger::label(Frame& frame) const {
  if (!own) own = find_own_code(*this);
  label_frame(*own, frame);
}

Frame Ledger::python_frame(const ledger::Frame& raw) const {
  Frame frame = code_of(raw.source);
  frame.python = true;
  frame.line = raw.position;
  if (const auto found = source_lines.find({raw.source, raw.position}); found != source_lines.end())
    frame.source = text(found->second).substr(0, ledger::kMostSourceLetters);
  return frame;
}

Stack Ledger::python_stack(Ref ref) const {
  Stack stack;
  for (const ledger::Frame& frame : find_or_empty(raw_stacks, ref).python)
    stack.push_back(python_frame(frame));
  return stack;
}

const char* name_of(State state) {
  return pick(std::array{"running", "exiting", "exited", "killed"}, state);
}

const char* name_of(ledger::Kind kind) {
  return pick(std::array{"device", "pitched", "managed", "stream-ordered", "array",
                         "mipmapped-array", "virtual", "pinned", "registered", "host-pool",
                         "host-virtual", "imported-ipc", "imported-pool", "imported-virtual"},
              kind);
}

const char* name_of(ledger::Refusal refusal) {
  return pick(std::array{"allocation", "limit", "context"}, refusal);
}

const char* name_of(ledger::Release release) {
  return pick(std::array{"not-tried", "started", "done", "kept-host-memory", "off", "driver-gone",
                         "threads-busy", "timed-out", "faulted", "failed", "not-needed"},
              release);
}

const char* name_of(ledger::ContextState state) {
  return pick(std::array{"unused", "active", "destroyed", "released"}, state);
}

}  // namespace cudaclean
