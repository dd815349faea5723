// What NVML says of the GPUs. It is asked in a child process, because it can hang.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cudaclean {

// The most that an idle GPU shows as used. An H100 is reported to show 4 to 14 MiB.
inline constexpr uint64_t kIdleGpuBytes = 16U << 20;

struct NvmlClient {
  int pid = 0;  // perhaps the host's; see Snapshot::nvml_pids_are_ours
  std::optional<uint64_t> bytes;
  bool graphics = false;
  bool mps = false;
  bool sampled_busy = false;  // it ran on the GPU in the last few seconds
};

struct NvmlFacts {
  int index = 0;   // NVML's order, which nvidia-smi shows; not CUDA's
  int minor = -1;  // the N of /dev/nvidiaN
  int error = 0;   // the nvmlReturn_t that the GPU's handle or memory query gave
  uint64_t total_bytes = 0;
  uint64_t used_bytes = 0;  // without the driver's reserved memory, where NVML tells them apart
  uint64_t free_bytes = 0;
  uint64_t bar1_total_bytes = 0;
  uint64_t bar1_free_bytes = 0;
  int compute_mode = 0;  // an nvmlComputeMode_t
  bool mig = false;
  int health_error = 0;  // the nvmlReturn_t that the query of remapped rows gave
  bool remap_pending = false;
  bool remap_failed = false;
  bool lists_clients = false;
  bool lists_mps_clients = false;
  std::optional<unsigned> busy_percent{};
};

struct NvmlGpu : NvmlFacts {
  std::string uuid;
  std::string name;
  std::vector<NvmlClient> clients;
};

struct Nvml {
  enum class Status { kNotAsked, kFine, kMissing, kFailed, kHung, kCrashed };
  Status status = Status::kNotAsked;
  int error = 0;  // the nvmlReturn_t, if kFailed
  std::string driver_version;
  std::vector<NvmlGpu> gpus;  // as far as it got

  bool fine() const { return status == Status::kFine; }
  // Whether any GPU lists this PID, living or not.
  bool charges(int pid) const {
    return std::ranges::any_of(gpus, [pid](const NvmlGpu& gpu) {
      return std::ranges::count(gpu.clients, pid, &NvmlClient::pid) > 0;
    });
  }
  // Why it is not fine, and what to do.
  std::string trouble() const;
};

// CUDACLEAN_NVML_TIMEOUT, or 5 s.
std::chrono::nanoseconds nvml_timeout();

Nvml ask_nvml(std::chrono::nanoseconds timeout = nvml_timeout(), bool for_activity = false);

}  // namespace cudaclean
