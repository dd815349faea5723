// The ledger file: the one contract between the shim, which writes it, and the tools, which read
// it. docs/internals/ledger.md gives the rules for reading it while it is written.
//
// A file is a Header followed by records up to Header::used. Records are appended and never move.
// Integers are in the machine's byte order. Times are of CLOCK_BOOTTIME, in nanoseconds or, where
// a name ends in _s, in seconds rounded up.
#pragma once

#include <algorithm>
#include <cstdint>

namespace cudaclean::ledger {

inline constexpr uint64_t kMagic = 0x4e41454c43414443;  // "CDACLEAN"
inline constexpr uint32_t kVersion = 1;
inline constexpr char kSuffix[] = ".ledger";
// A job's tag has this many letters. A job that runs inside it adds letters of its own.
inline constexpr uint32_t kJobLetters = 15;
// Files named after such a tag, beside the ledgers.
inline constexpr char kKeepSuffix[] = ".keep";  // while locked, the job's ledgers are not pruned
inline constexpr char kLostSuffix[] = ".lost";  // one of its ledgers could not be written
// After a ledger's whole name: its owner asks for a search for keepers. The shim removes the file.
inline constexpr char kAskSuffix[] = ".ask";
inline constexpr char kDefaultFolderPrefix[] = "/dev/shm/cudaclean-";  // then the user id
inline constexpr uint32_t kMaxFileBytes = 512U << 20;
inline constexpr uint32_t kMostRecordBytes = 16U << 10;
inline constexpr uint32_t kMaxGpus = 32;
inline constexpr uint8_t kNoGpu = 0xff;
inline constexpr uint32_t kHistoryBuckets = 512;
inline constexpr uint32_t kLatestFailures = 8;
inline constexpr uint32_t kMostMarks = 256;
inline constexpr uint32_t kRisePoints = 16;
inline constexpr uint32_t kMostSourceLetters = 200;  // of one line

constexpr uint32_t to_seconds(uint64_t time_ns) {
  return static_cast<uint32_t>(time_ns / 1'000'000'000 + 1);
}
constexpr uint64_t from_seconds(uint32_t time_s) { return uint64_t{time_s} * 1'000'000'000; }

// A record's offset in the file; 0 for none.
using Ref = uint32_t;

enum class Kind : uint8_t {
  kDevice,
  kPitched,
  kManaged,
  kStreamOrdered,
  kArray,
  kMipmappedArray,
  kVirtual,
  kPinned,
  kRegistered,
  kHostPool,
  kHostVirtual,
  kImportedIpc,
  kImportedPool,
  kImportedVirtual,
};
inline constexpr uint8_t kKindCount = 14;

// Which of a process's three totals a kind counts towards.
enum class Account : uint8_t { kDevice, kHost, kImported };
constexpr Account account_of(Kind kind) {
  if (kind >= Kind::kImportedIpc) return Account::kImported;
  return kind >= Kind::kPinned ? Account::kHost : Account::kDevice;
}

// Written once, before the file gets its name.
struct Identity {
  char boot_id[40];
  uint64_t pid_namespace;  // inode of /proc/self/ns/pid
  uint64_t start_ticks;    // field 22 of /proc/self/stat
  uint64_t stack_start;    // field 28: fork keeps it and exec does not, so it marks forked kin
  int32_t pid;
  int32_t parent_pid;
  int32_t session;
  uint32_t uid;
};

struct Total {
  uint64_t live_bytes;
  uint64_t live_count;
  uint64_t peak_bytes;
};

// Indexed by the process's own CUDA ordinal.
struct Gpu {
  uint8_t uuid[16];
  char name[64];
  uint64_t total_bytes;
  uint64_t live_bytes;
  uint64_t peak_bytes;
  Ref history;
  uint32_t padding;
};

enum class End : uint32_t {
  kNone,
  kExit,       // exit(), or a return from main
  kImmediate,  // _exit()
  kSignal,
};

enum class Release : uint32_t {
  kNotTried,
  kStarted,
  kDone,
  kKeptHostMemory,  // a context was emptied but kept, as later exit handlers may read its memory
  kOff,
  kDriverGone,
  kThreadsBusy,
  kTimedOut,
  kFaulted,
  kFailed,  // the driver refused a call
  kNotNeeded,
};

// Written by the exit and signal paths, a field at a time and outside Header::sequence.
struct Ending {
  End how;
  int32_t status;  // the exit status, or the signal
  Release release;
  uint32_t signalled_s;  // when the program last handled INT, HUP, USR1 or USR2; 0 before
  uint64_t exiting_ns;   // when shutdown began; 0 before
  uint64_t seen_ns;      // the last sign of life, at most about a second old
};

// What a process is to the one that started it.
enum class Role : uint32_t {
  kNone,
  kRank,
  kSpawnedWorker,  // a pool's
  kForkedWorker,
  kWrapped,  // its starter exists only to run it
  kChild,    // any other
};

constexpr bool is_rank_or_pools_worker(Role role) {
  return role >= Role::kRank && role <= Role::kForkedWorker;
}

// This process's starter or, once it is abandoned, the launcher that it lost. Written by the
// launcher watch, outside Header::sequence.
struct Launcher {
  int32_t pid;  // 0 if it is not known
  Role role;
  uint64_t start_ticks;
  uint64_t lost_ns;  // when the watch concluded that this process is abandoned; 0 before
};

enum Flag : uint32_t {
  kLockMarksLife = 1U << 0,   // an OFD write lock is on byte 0 for as long as the writer lives
  kIncomplete = 1U << 1,      // some record could not be written
  kCudaAfterFork = 1U << 2,   // the process is a forked child that tried to use CUDA
  kShimHasTerm = 1U << 3,     // the handler that /proc shows for SIGTERM is not the program's
  kOwnTermHandler = 1U << 4,  // the program has set SIGTERM's handler in this very process
  kHadTerm = 1U << 5,         // a handler of the program's has run for SIGTERM
  kWaitsForWrite = 1U << 6,   // see Header::next_signal_s
  kLeftOnPurpose = 1U << 7,   // also by exec, quick_exit() or daemon(), which Ending does not show
  kTensorsOff = 1U << 8,      // by CUDACLEAN_TENSORS
  // One of these four tells whether the search for keepers can run.
  kCanSearch = 1U << 9,
  kKeepersOff = 1U << 10,
  kNoPythonToSearch = 1U << 11,
  kNoGil = 1U << 12,
  kHistoryOff = 1U << 13,     // by CUDACLEAN_HISTORY
  kHistoryFailed = 1U << 14,  // and the shim has said so
  kRanOut = 1U << 15,         // the tensor file has a failure
};

enum class Refusal : uint8_t {
  kAllocation,  // by the driver
  kLimit,       // by CUDACLEAN_LIMIT
  kContext,     // by the driver, to make a context
};

// A call that gave CUDA_ERROR_OUT_OF_MEMORY.
struct Failure {
  uint64_t time_ns;
  uint64_t bytes;       // 0 for a context
  uint64_t live_bytes;  // what the process had on that GPU
  Ref stack;
  int32_t thread;
  Refusal refusal;
  Kind kind;
  uint8_t gpu;
  uint8_t padding[5];
};

struct Failures {
  uint64_t count;  // stored last
  Failure first;
  Failure latest[kLatestFailures];  // number N, from 0, is at N % kLatestFailures
};

struct Header {
  uint64_t magic;
  uint32_t version;
  uint32_t header_bytes;  // where the records start
  Identity owner;
  uint64_t created_ns;
  uint64_t created_unix_ns;
  char job[32];  // set by `cudaclean run` and `cudaclean check`
  char command[1024];
  Ending ending;
  Launcher launcher;
  uint32_t flags;
  uint32_t gpu_count;

  // The rest is written under the tracker's lock, but for next_signal_s.
  uint64_t sequence;  // odd while a change is under way
  uint32_t used;      // end of the last whole record
  // While the launcher watch is ending this process: when its next signal comes at the latest.
  uint32_t next_signal_s;
  uint64_t peak_epoch;  // counts the times that device memory reached a new peak
  uint64_t peak_ns;
  Total totals[3];  // by Account
  Gpu gpus[kMaxGpus];
  Failures out_of_memory;
};

enum class Type : uint32_t {
  kText = 1,
  kModule,
  kStack,
  kSite,
  kAllocation,
  kContext,
  kHistory,
  kFunction,
  kMark,
  kRises,
  kOwnCode,
  kSourceLine,
  kOrigin,
};

// Starts every record. Readers skip types that they do not know. A record may gain fields at its
// end, which read as 0 in a file that lacks them.
struct Head {
  Type type;
  uint32_t bytes;  // of the whole record; a multiple of 8
};

// The one limit on all records but Allocations, each of which costs a reader many times its size.
// From the first that does not fit, writer and reader leave them out, and set kIncomplete.
struct DetailLimit {
  int64_t records_left = 500'000;
  int64_t bytes_left = 96 << 20;
  constexpr bool is_passed() const { return records_left < 0 || bytes_left < 0; }
  constexpr bool admits(const Head& head) {
    if (head.type == Type::kAllocation) return true;
    --records_left;
    bytes_left -= head.bytes;
    return !is_passed();
  }
};

// Followed by NUL-terminated bytes.
struct Text {
  static constexpr Type kType = Type::kText;
  Head head;
};

// A binary as it was when a stack first passed through it.
struct Module {
  static constexpr Type kType = Type::kModule;
  Head head;
  Ref path;
  uint32_t build_id_bytes;
  uint8_t build_id[32];
  uint64_t file_bytes;  // these two stand in for a missing build id
  uint64_t file_modified_ns;
};

// A Python function.
struct Function {
  static constexpr Type kType = Type::kFunction;
  Head head;
  Ref name;
  Ref file;
};

// The text of a line that is in no file, such as one of a notebook's cell.
struct SourceLine {
  static constexpr Type kType = Type::kSourceLine;
  Head head;
  Ref function;
  uint32_t line;
  Ref text;
  uint32_t padding;
};

struct Frame {
  Ref source;         // a Module or a Function; 0 for code outside any file
  uint32_t position;  // the return address as the Module's file numbers it, or the line
};

// Followed by `native_frames` and then `python_frames` Frames, each run innermost first.
struct Stack {
  static constexpr Type kType = Type::kStack;
  Head head;
  uint16_t native_frames;
  uint16_t python_frames;
  uint32_t interpreter_at;  // the first native frame that belongs to the Python interpreter
};

// CUDACLEAN_OWN, as the process had it.
struct OwnCode {
  static constexpr Type kType = Type::kOwnCode;
  Head head;
  Ref text;
  uint32_t padding;
};

// Where the process ran, and as which part of what. It is among the first few records, and is
// followed by the NUL-terminated folder of its history. Any of the texts may be empty.
struct Origin {
  static constexpr Type kType = Type::kOrigin;
  Head head;
  char host[72];
  char slurm_job[24];
  char group[96];  // the same for the ranks of one job, on every machine
  char rank[16];
};

struct Amount {
  uint64_t bytes;
  uint64_t count;
};

constexpr Amount least(Amount one, Amount other) {
  return {std::min(one.bytes, other.bytes), std::min(one.count, other.count)};
}
constexpr Amount most(Amount one, Amount other) {
  return {std::max(one.bytes, other.bytes), std::max(one.count, other.count)};
}
constexpr Amount operator+(Amount one, Amount other) {
  return {one.bytes + other.bytes, one.count + other.count};
}

// What a site still holds when a step first comes to it. Steps count from 1, on one clock for a
// ledger and its tensor file. A run is a step in which the site allocates.
struct Floor {
  uint64_t step;    // of its latest allocation, as are the next three
  uint64_t serial;  // the process's allocations of any kind by then
  uint64_t time_ns;
  Amount after;   // what it held with that one
  Amount latest;  // the floor in that step
  uint64_t runs;
  Amount top;  // the highest floors, and the lowest since the last rise
  Amount low;
  uint64_t first_step;
  Ref rises;  // 0 until there is one
  uint32_t padding;
};

// A floor that is higher than all before it, in bytes or in number.
struct Rise {
  uint64_t number = 0;  // from 1
  uint64_t step = 0;
  uint64_t run = 0;
  uint64_t time_ns = 0;
  uint64_t tensors = 0;  // made by then
  Amount floor{};
  Amount low{};                    // the lowest floor up to the next point; for the last, see Floor
  uint64_t batch_bytes = 0;        // the size of that step's first allocation
  uint64_t batch_since = 0;        // the first step in which its stack ran
  uint64_t tensor_peak_bytes = 0;  // of the process, by then
};

// A site's first and last rises, and others as evenly spread over the steps as they allow.
struct Rises {
  static constexpr Type kType = Type::kRises;
  Head head;
  uint64_t count;
  uint64_t longest_steps;  // the longest wait for a rise, in steps and in runs
  uint64_t longest_runs;
  Rise points[kRisePoints];
};

// The running sums of one stack, kind and GPU.
struct Site {
  static constexpr Type kType = Type::kSite;
  Head head;
  Ref stack;
  Kind kind;
  uint8_t gpu;
  uint8_t padding[2];
  uint64_t live_bytes;
  uint64_t live_count;
  uint64_t swept_bytes;  // never freed by the program, but by the end of their context
  uint64_t swept_count;
  uint64_t peak_epoch;     // if this equals Header::peak_epoch, then
  uint64_t bytes_at_peak;  // this is the site's share of the peak; otherwise live_bytes is
  uint64_t high_bytes;     // the most that live_bytes has been

  uint64_t first_ns;
  uint64_t unused[9];
  Floor floor;
  Amount at_oom;  // at the failure that the tensor file has
  // Of that, what had no tensor in it, or had a gap in which the request would have fitted.
  uint64_t unused_at_oom;
};

// A slot, reused after a free.
struct Allocation {
  static constexpr Type kType = Type::kAllocation;
  Head head;
  uint64_t serial;  // 0 while the slot is free; stored last
  uint64_t address;
  uint64_t bytes;
  uint64_t context;
  uint64_t time_ns;
  uint64_t share;  // a hash of the IPC handle, the same in its exporter and importers
  Ref site;
  int32_t thread;
  Ref thread_name;
  Kind kind;
  uint8_t gpu;
  uint16_t padding;
};

enum class ContextState : uint8_t { kUnused, kActive, kDestroyed, kReleased };

// A slot, reused once its context is destroyed.
struct Context {
  static constexpr Type kType = Type::kContext;
  Head head;
  uint64_t handle;
  uint64_t time_ns;
  Ref stack;
  int32_t thread;
  uint32_t references;
  uint8_t gpu;
  uint8_t primary;
  ContextState state;  // stored last
  uint8_t padding;
};

// A moment that the program named. Past kMostMarks, the oldest is written over.
struct Mark {
  static constexpr Type kType = Type::kMark;
  Head head;
  uint64_t time_ns;  // stored last
  uint64_t live_bytes;
  char name[64];
};

struct Bucket {
  uint64_t high_bytes;
  uint64_t last_bytes;
};

// One GPU's live bytes since Header::created_ns. When the buckets run out, neighbours merge.
struct History {
  static constexpr Type kType = Type::kHistory;
  Head head;
  uint32_t shift;  // a bucket spans 2^shift ns
  uint32_t count;
  Bucket buckets[kHistoryBuckets];
};

static_assert(sizeof(Identity) == 80 && sizeof(Gpu) == 112 && sizeof(Ending) == 32);
static_assert(sizeof(Launcher) == 24 && sizeof(Failure) == 40 && sizeof(Header) == 5288);
static_assert(sizeof(Text) == 8 && sizeof(Module) == 64 && sizeof(Function) == 16);
static_assert(sizeof(Mark) == 88 && sizeof(Floor) == 112 && sizeof(Rises) == 1568);
static_assert(sizeof(Origin) == 216);
static_assert(sizeof(Frame) == 8 && sizeof(Stack) == 16 && sizeof(Site) == 288);
static_assert(sizeof(Allocation) == 72 && sizeof(Context) == 40 && sizeof(History) == 8208);

}  // namespace cudaclean::ledger
