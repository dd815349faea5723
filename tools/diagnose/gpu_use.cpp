#include "diagnose/gpu_use.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "files.h"
#include "units.h"

namespace cudaclean {
namespace {

uint64_t bytes_on(const Process* process, const NvmlGpu& gpu) {
  if (process == nullptr) return 0;
  const auto found = std::ranges::find(process->gpus, gpu.uuid, &ProcessGpu::uuid);
  return found != process->gpus.end() ? found->live_bytes : 0;
}

// What NVML charges to a PID, living or not.
std::optional<uint64_t> charged_to(const Snapshot& snapshot, int pid, const NvmlGpu& gpu) {
  const auto listed = std::ranges::find(gpu.clients, pid, &NvmlClient::pid);
  return snapshot.nvml_pids_are_ours && listed != gpu.clients.end() ? listed->bytes : std::nullopt;
}

// Memory that neither NVML nor a ledger gives to a living process.
uint64_t ownerless_bytes(const Snapshot& snapshot, const NvmlGpu& gpu) {
  uint64_t owned = 0;
  for (const auto& [pid, task] : snapshot.tasks) {
    const auto charged = task.listed_by_nvml ? charged_to(snapshot, pid, gpu) : std::nullopt;
    owned += charged.value_or(bytes_on(snapshot.ledger_of(task), gpu));
  }
  return gpu.used_bytes - std::min(owned, gpu.used_bytes);
}

// Where NVML lists ended processes. A PID of another namespace would pass for one.
uint64_t charged_to_the_dead(const Snapshot& snapshot, const NvmlGpu& gpu) {
  uint64_t bytes = 0;
  for (const NvmlClient& client : gpu.clients) {
    if (snapshot.task(client.pid) == nullptr)
      bytes += charged_to(snapshot, client.pid, gpu).value_or(0);
  }
  return bytes;
}

void add_abandoned(const Snapshot& snapshot, const std::vector<Holder>& holders, GpuUse& use) {
  const NvmlGpu& gpu = *use.gpu;
  uint64_t own = 0;
  uint64_t inherited = 0;
  std::set<const Process*> origins;
  for (const Holder& holder : holders) {
    if (holder.verdict != Verdict::kAbandoned || !holds_gpu(holder, gpu)) continue;
    if (!holder.inherited) {
      own += bytes_held(snapshot, holder, gpu);
    } else if (origins.insert(holder.inherited_from).second) {
      inherited += bytes_held(snapshot, holder, gpu);
    }
  }
  if (origins.contains(nullptr)) {
    inherited = charged_to_the_dead(snapshot, gpu);
    use.abandoned_is_bound = inherited == 0;
    if (use.abandoned_is_bound) inherited = ownerless_bytes(snapshot, gpu);
  }
  // A ledger counts managed memory, which may exceed the GPU.
  use.abandoned_bytes = std::min(own + inherited, gpu.used_bytes);
}

}  // namespace

bool has_nothing_ownerless(const Snapshot& snapshot, const NvmlGpu& gpu) {
  return gpu.lists_clients && charged_to_the_dead(snapshot, gpu) == 0 &&
         ownerless_bytes(snapshot, gpu) <= kIdleGpuBytes;
}

bool has_memory(const Snapshot& snapshot, const Holder& holder) {
  const bool may_keep_some =
      holder.verdict == Verdict::kUnsure && holder.task->has_device("nvidia-uvm");
  return holder.inherited || may_keep_some || snapshot.has_own_context(*holder.task);
}

uint64_t bytes_held(const Snapshot& snapshot, const Holder& holder, const NvmlGpu& gpu) {
  const Process* origin = holder.inherited_from;
  // NVML's figure includes the context, so it is the better one.
  if (!holder.inherited)
    return charged_to(snapshot, holder.pid(), gpu).value_or(bytes_on(holder.ledger, gpu));
  if (origin == nullptr || !origin->has_active_context()) return 0;
  const auto charged = origin->foreign_pid ? std::nullopt : charged_to(snapshot, origin->pid, gpu);
  return charged.value_or(bytes_on(origin, gpu));
}

std::string abandoned_size(const GpuUse& use) {
  return (use.abandoned_is_bound ? "up to " : "") + format_size(use.abandoned_bytes);
}

bool holds_gpu(const Holder& holder, const NvmlGpu& gpu) {
  // CUDA opens the files of GPUs that it does not use, so a ledger is the better witness.
  if (const Process* process = holder.memory_ledger();
      process != nullptr && !process->contexts.empty() && !gpu.uuid.empty() &&
      std::ranges::count(process->gpus, gpu.uuid, &ProcessGpu::uuid) > 0) {
    return bytes_on(process, gpu) > 0 ||
           std::ranges::any_of(process->contexts, [&](const auto& context) {
             return process->gpu_uuid(context.gpu) == gpu.uuid;
           });
  }
  if (holder.task->listed_by_nvml)
    return std::ranges::count(gpu.clients, holder.pid(), &NvmlClient::pid) > 0;
  // NVML opens every GPU's file.
  const std::string device = "nvidia" + std::to_string(gpu.minor);
  const std::set<std::string>& of_contexts = holder.task->context_devices;
  return of_contexts.empty() ? holder.task->has_device(device) : of_contexts.contains(device);
}

std::vector<GpuUse> gpu_use(const Snapshot& snapshot, const std::vector<Holder>& holders) {
  std::set<const Process*> holding;
  for (const Process& process : snapshot.processes) {
    if (process.lives()) holding.insert(&process);
  }
  for (const Holder& holder : holders) {
    if (holder.inherited_from != nullptr && holder.inherited_from->has_active_context()) {
      holding.insert(holder.inherited_from);
    }
  }
  std::vector<GpuUse> all;
  for (const NvmlGpu& gpu : snapshot.nvml.gpus) {
    GpuUse use{&gpu};
    for (const Process* process : holding) use.ledger_bytes += bytes_on(process, gpu);
    use.unexplained_bytes = gpu.used_bytes - std::min(gpu.used_bytes, use.ledger_bytes);
    add_abandoned(snapshot, holders, use);
    all.push_back(use);
  }
  return all;
}

NvmlGpu find_gpu(const Snapshot& snapshot, const std::string& name) {
  const bool is_index =
      !name.empty() && name.size() < 4 && name.find_first_not_of("0123456789") == std::string::npos;
  const auto matches = [&](const std::string& uuid) {
    return name.size() > 4 && normalized(uuid).starts_with(normalized(name));
  };
  std::vector<NvmlGpu> found;
  for (const NvmlGpu& gpu : snapshot.nvml.gpus) {
    if (is_index ? gpu.index == leading_number<int>(name) : matches(gpu.uuid)) found.push_back(gpu);
  }
  if (snapshot.nvml.gpus.empty()) {
    if (is_index) found.emplace_back().minor = leading_number<int>(name);
    for (const Process& process : snapshot.processes) {
      for (const ProcessGpu& gpu : process.gpus) {
        if (matches(gpu.uuid) && std::ranges::count(found, gpu.uuid, &NvmlGpu::uuid) == 0) {
          found.emplace_back().uuid = gpu.uuid;
        }
      }
    }
  }
  if (found.size() == 1) return found[0];
  throw std::runtime_error("\"" + name + "\" names " + (found.empty() ? "no GPU" : "several GPUs") +
                           ". Give an index or a UUID, as cudaclean-inspect shows them");
}

}  // namespace cudaclean
