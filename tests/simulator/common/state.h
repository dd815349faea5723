// The layout of the file "state" in the device folder. cudasim.py creates it and mirrors this.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace cudasim {

constexpr uint64_t kMagic = 0x314d495341445543;  // "CUDASIM1"
constexpr int kMaxGpus = 16;
constexpr int kMaxClients = 1024;
constexpr int kMaxShares = 256;

// Numbered as in cuda.h and nvml.h.
enum class ComputeMode : uint32_t { kDefault = 0, kProhibited = 2, kExclusiveProcess = 3 };
enum class Health : uint32_t { kGood, kNeedsReset, kLost, kRemapPending };

// Written by cudasim.py only.
struct Gpu {
  uint64_t capacity;
  uint8_t uuid[16];
  std::atomic<ComputeMode> compute_mode;
  std::atomic<uint32_t> bar1_full;
  std::atomic<Health> health;
  uint32_t padding;
};

// One client's hold on exported memory, which is charged once however many clients hold it.
struct Share {
  std::atomic<uint64_t> id;  // Stored last; 0 marks a free entry.
  uint64_t bytes;
  int32_t creator;
  int32_t gpu;
};

// Written by its owner, or, once that is gone, by whoever has its guard lock. No total is kept
// anywhere, so a process that is killed between two stores cannot leave one wrong.
struct Client {
  std::atomic<int32_t> pid;  // 0 marks a free slot.
  std::atomic<int32_t> shares_end;
  std::atomic<uint64_t> bytes[kMaxGpus];
  std::atomic<uint32_t> contexts[kMaxGpus];
  uint64_t context_bytes[kMaxGpus];          // What each of those contexts takes.
  std::atomic<uint32_t> launched[kMaxGpus];  // When it last launched work, in Unix seconds.
  uint64_t release_delay_ns;                 // For how long it stays charged once it is gone.
  std::atomic<uint64_t> gone_ns;             // When anyone first found it gone; 0 before.
  Share shares[kMaxShares];
};

struct State {
  uint64_t magic;
  int32_t gpu_count;
  std::atomic<int32_t> clients_end;
  std::atomic<uint64_t> last_share_id;
  std::atomic<uint64_t> pinned_end;
  Gpu gpus[kMaxGpus];
  Client clients[kMaxClients];
};

static_assert(sizeof(Gpu) == 40 && sizeof(Share) == 24 && sizeof(Client) == 6552);
static_assert(offsetof(State, gpus) == 32 && offsetof(State, clients) == 672);

}  // namespace cudasim
