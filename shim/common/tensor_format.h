// The tensor file, which lies beside a ledger and tells what is inside frameworks' pools.
//
// It is framed as a ledger is: a Header with a magic of its own, then records. Of the header it
// uses the flags, the sequence, the peak, the device totals and each GPU's bytes and history, all
// of which here count tensors. It shares the ledger's Text, Function, Stack, Rises and History
// records. Between the header and the records lies a ring of the latest events.
#pragma once

#include <bit>
#include <string>
#include <string_view>

#include "ledger_format.h"
#include "pool_table.h"

namespace cudaclean::ledger {

inline constexpr uint64_t kTensorMagic = 0x52534e4554414443;  // "CDATENSR"
inline constexpr uint32_t kTensorVersion = 1;
inline constexpr char kTensorSuffix[] = ".tensors";
inline constexpr uint64_t kUnknownBytes = UINT64_MAX;

inline constexpr size_t kMostKeepers = 4096;

inline std::string tensor_file_of(std::string_view ledger) {
  ledger.remove_suffix(sizeof kSuffix - 1);
  return std::string(ledger) + kTensorSuffix;
}

// One place of the ring.
struct Event {
  enum class Kind : uint8_t { kMade, kFreed, kRefused, kBackwardEnded };
  static constexpr int kTimeShift = 20;  // about a millisecond
  static constexpr int kRecordBits = 26;
  static_assert(uint64_t{8} << kRecordBits >= kMaxFileBytes);

  uint64_t address;  // of a refusal: the bytes that were free, as in OutOfMemory
  uint64_t what;     // from the lowest bits: the kind (8), the GPU (8) and the bytes
  uint64_t where;    // an eighth of a reference (26 bits), and then the time

  // `record` is a TensorSite or, of a refusal by a pool, a Stack.
  static constexpr Event of(Kind kind, uint8_t gpu, uint64_t address, uint64_t bytes, Ref record,
                            uint64_t time_ns) {
    return {address, bytes << 16 | uint64_t{gpu} << 8 | static_cast<uint64_t>(kind),
            time_ns >> kTimeShift << kRecordBits | record >> 3};
  }
  constexpr Kind kind() const { return static_cast<Kind>(what & 0xff); }
  constexpr uint8_t gpu() const { return what >> 8 & 0xff; }
  constexpr uint64_t bytes() const { return what >> 16; }
  constexpr Ref record() const { return static_cast<Ref>(where & ((1U << kRecordBits) - 1)) << 3; }
  constexpr uint64_t time_ns() const { return where >> kRecordBits << kTimeShift; }
};

// Followed by a power of two of Events, up to Header::header_bytes. Event number N, from 0, is at N
// modulo that. The place after the latest may be half written.
struct Ring {
  uint64_t count;  // of all events so far; stored last
};
inline constexpr uint32_t kRingAt = sizeof(Header);
inline constexpr uint32_t kEventsAt = kRingAt + sizeof(Ring);
inline constexpr uint32_t kRingPlaces = 1U << 16;  // at most

// 0 if the file has no ring.
constexpr uint32_t ring_places(const Header& header) {
  const uint32_t bytes = header.header_bytes - std::min(header.header_bytes, kEventsAt);
  return std::bit_floor(std::min<uint32_t>(bytes / sizeof(Event), kRingPlaces));
}

// The first record.
struct Pools {
  static constexpr Type kType{32};
  Head head;
  uint64_t clock;    // the number of tensors made so far
  uint8_t seen;      // bit_of() each framework that has made a tensor
  uint8_t doubled;   // and of each that has a second copy, which is not seen
  uint8_t replaced;  // and of each whose allocator the program has replaced
  uint8_t padding;
  // A bit for each GPU whose pool is the driver's own, so that the ledger lacks its reserve. On
  // other GPUs the reserve is at most the ledger's live bytes: a pool tells no one as it shrinks.
  uint32_t stream_ordered;
  uint64_t reserved_bytes[kMaxGpus];
  uint64_t in_backward;      // 1 while a backward() runs
  uint64_t backward_calls;   // that have ended
  uint64_t most_step_bytes;  // the most activations of a step that reached the end of one
};

// The running sums of one Python stack and GPU.
struct TensorSite {
  static constexpr Type kType{33};
  enum Flag : uint8_t {
    kForCaller = 1,         // made on a framework's thread; the stack ends with the waiting call
    kRecordsGradients = 2,  // autograd was recording when the first was made
    kInModel = 4,           // under a `forward`
    kLoads = 8,             // under a call that builds, loads, copies or moves a model
    kNested = 16,           // under two or more of either
    kInOptimizer = 32,
    kOpensPass = 64,      // it has been the first work of a pass through a model
    kBuildsModule = 128,  // under the constructor of a torch.nn.Module
  };
  Head head;
  Amount live;
  Amount high;
  Amount old_low;
  Amount held;  // before the frees at `last_freed`
  uint64_t made;
  uint64_t last_made;  // these two are readings of the clock
  uint64_t last_freed;
  uint64_t peak_epoch;  // as in Site
  uint64_t bytes_at_peak;

  uint64_t old_first_made;
  uint64_t events;  // the ring's count just after the site's latest event
  uint64_t unused[2];
  Amount at_oom;
  Ref stack;
  Ref old_trend;  // the old_ fields are set only in files that have no floors
  uint8_t gpu;
  Framework framework;
  uint8_t flags;
  uint8_t padding[5];
  Floor floor;

  // Of backward(): the part of bytes_at_peak that did not outlive the call that made it, and the
  // most that the site has held at the end of a call.
  uint64_t passing_at_peak;
  uint64_t most_outlived;
  Amount from_failed_step;  // the part of at_oom that a step made which had failed before
  Amount searched;          // the most that it held at a search for keepers
  uint64_t first_made;      // a reading of the clock
  Ref module;               // a Text: the class of the innermost `forward`
  uint32_t has_outlived;    // of an optimizer: 1 if it has freed a tensor of an earlier step
};

// The latest time that the program was refused memory. There is at most one.
struct OutOfMemory {
  static constexpr Type kType{35};
  Head head;
  uint64_t time_ns;  // stored last
  uint64_t clock;
  uint64_t asked_bytes;  // 0 for a context
  uint64_t free_bytes;   // by the driver, or kUnknownBytes
  uint64_t limit_bytes;  // 0 for none
  uint64_t own_bytes;    // by the ledger
  uint64_t tensor_bytes;
  uint64_t reserved_bytes;
  Ref stack;  // in this file if a pool refused, and in the ledger if the driver did
  uint8_t by_pool;
  uint8_t gpu;
  uint8_t padding[2];
  char others[1600];  // what `cudaclean oom` then said of the other holders
  uint64_t step;      // these two are as in Floor
  uint64_t serial;
  char largest_other[128];  // the first of those holders

  uint8_t has_sites;  // 1 if the ledger's sites have their at_oom
  uint8_t flags;      // of the stack, as in TensorSite
  uint8_t in_backward;
  uint8_t more_padding[5];
  uint64_t peak_before_step;     // of tensors; 0 in the first step, and after an earlier failure
  uint64_t own_workers_bytes;    // what other processes of the same job held there
  char own_workers[96];          // their PIDs, in words
  char allocator_settings[256];  // NAME=value, if the job has set PyTorch's variable
};

// How the search for keepers went. There is at most one.
struct Searches {
  static constexpr Type kType{36};
  enum class Outcome : uint32_t { kNone, kDone, kCutShort, kFailed };
  Head head;
  uint64_t count;     // that have begun
  uint64_t answered;  // requests of the owner's; stored last
  uint64_t spent_ns;
  Outcome outcome;  // of the latest that has ended, and
  uint32_t latest;  // its number
};

// One variable's share of what one site has made.
struct Keeper {
  static constexpr Type kType{37};
  enum class How : uint8_t {
    kVariable,
    kContainer,
    kGraph,
    kView,
    kTraceback,
    kHook,
    kCache,
    kMetric,
    kTask,
    kGuessedGraph,  // this PyTorch does not show what a graph has saved
  };
  Head head;
  Ref site;
  Ref path;  // these three are Texts
  Ref variable;
  Ref scope;        // such as main(), or the class of `self`; empty for a module's
  uint64_t search;  // the latest that found it
  Amount latest;
  Amount most;       // the rest is of the search that found the most
  uint64_t holders;  // the items of the container that lead to them
  uint64_t length;   // of that container
  uint64_t bound;    // the most items that it takes, or 0
  How how;
  uint8_t in_ledger;  // the site is one of the ledger's, with pinned memory
  // 1 if they were made all through the site's life, as a leak's are and a model's are not.
  uint8_t gathers;
  uint8_t padding[5];
};

static_assert(sizeof(Pools) == 304 && sizeof(TensorSite) == 352 && sizeof(OutOfMemory) == 2200);
static_assert(sizeof(Searches) == 40 && sizeof(Keeper) == 96 && sizeof(Event) == 24);

}  // namespace cudaclean::ledger
