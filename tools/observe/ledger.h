// One process's ledger, as read and checked.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "tensor_format.h"

namespace cudaclean {

using ledger::Ref;

// Marks the references of the tensor file, whose texts, functions and stacks join the ledger's.
inline constexpr Ref kTensorRefs = 1U << 30;
static_assert(kTensorRefs >= ledger::kMaxFileBytes);

// An installed package is the user's if it is what was started, and no code outside one is
// involved.
enum class Whose : uint8_t { kFramework, kInstalled, kStarted, kUser };

// What counts as the user's code, although it is installed.
struct OwnCode {
  std::vector<std::string> named;  // packages and folders
  std::string package;             // what `python -m` or a console script started
  std::string script;              // that script, which is not the user's
};

struct Frame {
  std::string function;  // empty if unknown
  std::string file;
  uint32_t line = 0;
  bool python = false;
  std::string module;  // the binary of a native frame
  uint64_t address = 0;
  bool inlined = false;
  bool changed = false;  // the binary is gone, or is not the one that ran
  std::string source;    // the text of the line, for a stack that is shown and its user's frame

  Whose whose = Whose::kFramework;
  std::string owner;  // such as "PyTorch", "CUDA" or "transformers"; empty for the user's code
  const PoolRow* pool = nullptr;
};

// Innermost first.
using Stack = std::vector<Frame>;

struct RawStack {
  std::vector<ledger::Frame> native;
  std::vector<ledger::Frame> python;
  size_t interpreter_at = 0;

  // The Python frames take the place of the interpreter's native ones, which say nothing to a user.
  std::span<const ledger::Frame> shown_native() const {
    return std::span(native).first(python.empty() ? native.size() : interpreter_at);
  }
};

// What a GPU's memory stood at from then on.
struct Level {
  uint64_t after_ns = 0;  // since the ledger was made
  uint64_t bytes = 0;
};

struct LedgerGpu {
  int ordinal = 0;  // as the process numbers it; only the UUID means anything elsewhere
  std::string uuid;
  std::string name;
  uint64_t total_bytes = 0;
  uint64_t live_bytes = 0;
  uint64_t peak_bytes = 0;
  std::vector<Level> history{};  // each bucket's highest value, then where the last one ended
};

struct TensorSite : ledger::TensorSite {
  Ref id = 0;  // its place in the file
};

// The tensor file's ring, as it was just after the sites were read.
struct Events {
  uint64_t first = 0;                // the number of the oldest, from 0
  std::vector<ledger::Event> all{};  // each on one of the ledger's GPUs
};

// What is inside the frameworks' pools.
struct Tensors {
  ledger::Pools pools{};
  ledger::Total total{};
  bool complete = true;
  std::vector<LedgerGpu> gpus;  // only the bytes and the history are filled in
  std::vector<TensorSite> sites;
  std::optional<Events> events{};  // only after add_events(), and if the file has a ring

  bool sees(const PoolRow& pool) const { return is_in(pools.seen & ~pools.doubled, pool); }
  bool was_replaced(const PoolRow& pool) const { return is_in(pools.replaced, pool); }
  static bool is_in(unsigned set, const PoolRow& pool) {
    return (set >> (&pool - kPools) & 1) != 0;
  }
  bool is_stream_ordered(size_t gpu) const { return (pools.stream_ordered >> gpu & 1) != 0; }
  uint64_t reserved_bytes() const;
};

enum class State { kRunning, kExiting, kExited, kKilled };

// As ledger::Origin.
struct Origin {
  std::string host;
  std::string slurm_job;
  std::string group;
  std::optional<int> rank{};
  std::string history_folder{};
};

struct Ledger {
  // The file
  std::string path;
  uid_t file_owner = 0;
  gid_t file_group = 0;
  ino_t inode = 0;
  bool locked = false;
  bool is_saved = false;  // it is the history's copy

  // The header. Its texts are terminated, and its totals agree with the records below.
  ledger::Header header{};
  std::vector<LedgerGpu> gpus;  // by ordinal
  std::vector<ledger::Context> contexts;
  std::vector<ledger::Allocation> allocations;  // oldest first
  std::vector<ledger::Mark> marks;              // oldest first
  std::unordered_map<Ref, ledger::Site> sites;
  std::unordered_map<Ref, RawStack> raw_stacks;
  std::unordered_map<Ref, ledger::Module> modules;
  std::unordered_map<Ref, ledger::Function> functions;
  std::unordered_map<Ref, std::string> texts;
  std::unordered_map<Ref, ledger::Rises> rises;
  std::map<std::pair<Ref, uint32_t>, Ref> source_lines;  // a text, by function and line
  Ref own_code = 0;                                      // a text
  Origin origin;

  // The tensor file
  std::optional<Tensors> tensors;
  std::optional<ledger::OutOfMemory> oom;  // its GPU is one of `gpus`
  ledger::Searches searches{};
  std::vector<ledger::Keeper> keepers;  // by site
  uint32_t tensor_file_bytes = 0;       // without its ring
  std::string tensor_file_problem;

  // From the rest of the machine
  int pid = 0;               // in our namespace, unless `foreign_pid`
  bool foreign_pid = false;  // it means nothing in our namespace
  State state = State::kKilled;
  // It has ended, has left forks with no device files, and NVML charges it even so.
  bool still_charged = false;
  std::string user;                               // the file's owner
  std::string workers_title;                      // if it is a pool's worker; see observe/titles.h
  mutable std::unordered_map<Ref, Stack> stacks;  // a cache, which Symbols fills
  mutable size_t resolved_bytes = 0;
  mutable std::unordered_map<Ref, Frame> code;  // a cache of modules and functions
  mutable std::optional<OwnCode> own;

  bool lives() const { return state == State::kRunning || state == State::kExiting; }
  std::optional<int> exit_status() const {
    const ledger::Ending& ending = header.ending;
    const bool has_one = ending.how == ledger::End::kExit || ending.how == ledger::End::kImmediate;
    return has_one ? std::optional(ending.status) : std::nullopt;
  }
  bool ended_well() const { return exit_status() == 0; }
  bool complete() const { return !has(ledger::kIncomplete); }
  bool is_whole() const { return complete() && (!tensors || tensors->complete); }
  bool has(ledger::Flag flag) const { return (header.flags & flag) != 0; }
  std::string command() const { return header.command; }
  std::string title() const { return workers_title.empty() ? command() : workers_title; }
  const ledger::Total& total(ledger::Account account = ledger::Account::kDevice) const {
    return header.totals[static_cast<size_t>(account)];
  }
  uint64_t unix_ns(uint64_t time_ns) const {
    return header.created_unix_ns + (time_ns - header.created_ns);
  }
  uint64_t swept_bytes() const;
  bool has_active_context() const;

  // The latest calls that ran out of memory, oldest first.
  std::vector<ledger::Failure> latest_failures() const;

  // These give an empty value for what the ledger does not have.
  const std::string& text(Ref ref) const;
  const std::string& gpu_uuid(uint8_t ordinal) const;
  const Stack& stack(Ref ref) const;
  ledger::Rises rises_of(const ledger::Floor& floor) const;  // in order, however damaged the file
  Frame unlabelled_code(Ref ref) const;  // a module or a function, with no position
  const Frame& code_of(Ref ref) const;
  void label(Frame& frame) const;
  Frame python_frame(const ledger::Frame& raw) const;
  Stack python_stack(Ref ref) const;  // needs no resolving
};

const char* name_of(State state);
const char* name_of(ledger::Kind kind);
const char* name_of(ledger::Refusal refusal);
const char* name_of(ledger::Release release);
const char* name_of(ledger::ContextState state);

}  // namespace cudaclean
