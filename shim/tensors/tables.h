// Keeps a tensor file's sums in step with the tensors that are live.
#pragma once

#include <map>

#include "stacks/table.h"
#include "steps/clock.h"
#include "tensor_format.h"
#include "tensors/flat_map.h"
#include "tensors/ring.h"

namespace cudaclean::tensors {

using ledger::Ref;

struct Tensor {
  Framework framework;
  uint8_t gpu;
  bool stream_ordered;
  uint64_t address;
  uint64_t bytes;
  uint64_t reserved_bytes;  // by its pool on that GPU, or kUnknownBytes
};

// These two are as the Python package gets them.
struct Status {
  uint64_t clock;
  uint64_t live_bytes;
};
struct Listed {
  uint64_t address;
  uint64_t bytes;
  uint64_t born;
  uint64_t site;
};

// Where in the program a tensor is made.
struct Caller {
  uint64_t key;          // stands for a call path, a GPU and a framework, and is not 0
  bool in_call = false;  // it is one of all that a call such as backward() makes
  const stacks::InnerFrames* frames = nullptr;
  uint64_t (*hash_modules)(const stacks::InnerFrames& frames, uint64_t with_self) = nullptr;
};

// What a new call path tells of its tensors.
struct Origin {
  Ref stack = 0;
  uint8_t flags = 0;  // as in TensorSite
  stacks::ModelFrames frames{};
  std::string module{};
  uint64_t instructions = 0;  // tells one stack's call paths apart, and outlasts their keys
};

uint8_t flags_of(const stacks::ModelFrames& frames);

// What was alive when memory was refused. It may have to wait for its turn in the file.
struct Failure {
  struct Held {
    ledger::Amount all{};
    ledger::Amount from_failed_step{};
  };
  ledger::OutOfMemory oom{};
  std::unordered_map<Ref, Held> sites{};
  std::vector<std::pair<uint64_t, uint64_t>> blocks{};  // on that GPU: each start and end, in order
};

// What `cudaclean oom` found of the GPU's other holders.
struct OtherHolders {
  std::string_view text;
  std::string_view largest;
  uint64_t own_workers_bytes = 0;
  std::string_view own_workers;
};

// For a search for keepers.
enum class Wish : uint8_t { kNone, kInCase, kForGrowth };

struct Wanted {
  Ref site;
  uint64_t bytes;
  bool grows;
};

struct Block {
  Ref site = 0;
  uint64_t bytes = 0;
  double when = 0;  // from 0 to 1, in the life of a site that has run a few times
};

struct KeeperTexts {
  std::string_view path;
  std::string_view variable;
  std::string_view scope;
};

// Each call takes the file's lock.
class Tables : Pinned {
 public:
  // The most that the file gains in one call, apart from stacks and texts.
  static constexpr size_t kRoom = sizeof(ledger::History) + sizeof(ledger::Rises);

  Tables(const std::string& folder, const ledger::Header& of_ledger, steps::Clock& clock,
         bool watches_highs = false);

  ledger::File& file() { return writer_.file(); }

  // Takes no memory of the host's. So it may return false, and do nothing, until prepare() has run.
  bool enter(const Caller& caller, const Tensor& tensor, uint64_t now_ns) noexcept;
  void prepare(uint64_t key, const Tensor& tensor, const Origin& origin);
  // An address that is not live is ignored.
  void strike(uint64_t address, uint64_t now_ns);

  // 0 if the hash is new.
  Ref find_stack(uint64_t hash);
  // A recursive model can have a new stack for each tensor, and the job needs /dev/shm too. So a
  // file that has grown large takes only short stacks, and at twice that size none.
  bool is_crowded();
  // The frames of `outer` follow these.
  Ref add_stack(uint64_t hash, const stacks::Described& stack, Ref outer);

  Status status();
  // Sets the framework's bit in one of the sets of pools that are not seen.
  void note_unseen(uint8_t ledger::Pools::*why, Framework framework);

  // What outlives a backward() is a gradient.
  void begin_backward();
  void end_backward();

  // In failures.cpp. The first fills in the tensors' side of the record.
  Failure look_at_failure(const ledger::OutOfMemory& oom);
  void note_failure(const Failure& failure);
  void note_other_holders(const OtherHolders& others);

  // In keeper_records.cpp. A site that has doubled since the last search wants another. That is
  // asked with no lock.
  bool wants_search() const { return wish_.load(std::memory_order_relaxed) != Wish::kNone; }
  Wish take_wish() { return wish_.exchange(Wish::kNone); }
  // Returns the sites that grow and, if `thorough`, the largest.
  std::vector<Wanted> begin_search(bool thorough);
  Block block_at(uint64_t address);  // with no site if it is not live
  void note_keeper(ledger::Keeper keeper, const KeeperTexts& texts);
  void end_search(ledger::Searches::Outcome outcome, uint64_t spent_ns, bool was_asked);

  // Returns how many were made after `clock` and are live, of which `out` gets as many as fit.
  size_t list_since(uint64_t clock, std::span<Listed> out);

 private:
  struct Live {
    uint64_t bytes;
    uint64_t born;
    Ref site;
    uint8_t gpu;
    bool by_optimizer;
  };

  struct Path {
    Ref site;
    steps::Work work;
  };

  ledger::Pools& pools() { return pools_ != 0 ? writer_.at<ledger::Pools>(pools_) : unstored_; }
  ledger::TensorSite& site_at(Ref ref) { return writer_.at<ledger::TensorSite>(ref); }
  ledger::TensorSite& site_to_change(Ref ref);
  ledger::Searches& searches();
  uint64_t bytes_of_backward();
  uint32_t record_bytes() const { return writer_.header().used - writer_.header().header_bytes; }
  bool has_risen_often(const ledger::TensorSite& site);
  void add_path(uint64_t key, Ref site, const Origin& origin);
  [[gnu::cold, gnu::noinline]] void note_high(ledger::TensorSite& site);
  void add_to_site(Ref ref, uint64_t bytes, uint64_t events, uint64_t now_ns);
  void remove(FlatMap<Live>::Slot* slot, uint64_t now_ns);

  ledger::Writer writer_;
  RingWriter ring_{writer_};
  steps::Clock& clock_;
  Ref pools_ = 0;
  // These four are readings of the clock.
  uint64_t peak_clock_ = 0;
  uint64_t outside_optimizer_ = 0;        // the latest tensor that no optimizer made
  uint64_t backward_began_ = UINT64_MAX;  // while one runs
  uint64_t backward_ended_ = 0;
  uint64_t highest_in_backward_ = 0;  // of the live bytes
  const bool watches_highs_;
  std::atomic<Wish> wish_{Wish::kNone};
  FlatMap<Live> live_;
  FlatMap<Path> paths_;
  std::map<std::pair<Ref, uint64_t>, uint64_t> latest_keys_;  // by site and Origin::instructions
  std::unordered_map<uint64_t, Ref> sites_;                   // several keys may read as one stack
  stacks::Table stacks_{writer_};
  std::vector<Ref> backward_sites_;
  uint64_t others_at_backward_ = 0;  // the bytes of all other sites when it began

  // A failure, and the tensors of its step by the clock.
  struct Attempt {
    uint64_t step = 0;
    uint64_t serial = 0;
    uint64_t after = 0;
    uint64_t until = 0;
    Ref stack = 0;
  };
  Attempt latest_failed_;
  Attempt given_up_;  // the latest after which the program began again
  Ref oom_ = 0;

  Ref searches_ = 0;
  std::map<std::tuple<Ref, uint8_t, bool, std::string>, Ref> keepers_;
  ledger::Searches unstored_searches_{};
  ledger::Pools unstored_{};  // if there is no file
};

}  // namespace cudaclean::tensors
