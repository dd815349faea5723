#include "diagnose/gpu_use.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "support/files.h"
#include "support/units.h"

namespace cudaclean {
namespace {

uint64_t bytes_on(const Process* process, const NvmlGpu& gpu) {
  if (process == nullptr) return 0;
  const auto found = std::ranges::find(process->gpus, gpu.uuid, &ProcessGpu::uuid);
  return found != process->gpus.end() ? found->live_bytes : 0;
}

uint64_t abandoned_bytes(const Snapshot& snapshot, const std::vector<Holder>& holders,
                         const NvmlGpu& gpu) {
  uint64_t own = 0;
  bool inherited = false;
  std::set<const Process*> origins;
  for (const Holder& holder : holders) {
    if (holder.verdict != Verdict::kAbandoned || !holds_gpu(holder, gpu)) continue;
    const auto listed = std::ranges::find(gpu.clients, holder.pid(), &NvmlClient::pid);
    const bool charged =
        snapshot.nvml_pids_are_ours && listed != gpu.clients.end() && listed->bytes;
    own += charged ? listed->bytes.value_or(0) : bytes_on(holder.ledger, gpu);
    inherited = inherited || holder.inherited;
    if (holder.inherited) origins.insert(holder.inherited_from);
  }
  if (!inherited) return own;
  if (origins.contains(nullptr)) return own + ownerless_bytes(snapshot, gpu);
  for (const Process* origin : origins) {
    if (origin->has_active_context()) own += bytes_on(origin, gpu);
  }
  return own;
}

}  // namespace

uint64_t ownerless_bytes(const Snapshot& snapshot, const NvmlGpu& gpu) {
  uint64_t owned = 0;
  for (const NvmlClient& client : gpu.clients) {
    const Task* task = snapshot.task(client.pid);
    if (task != nullptr && task->listed_by_nvml) owned += client.bytes.value_or(0);
  }
  return gpu.used_bytes - std::min(owned, gpu.used_bytes);
}

bool holds_gpu(const Holder& holder, const NvmlGpu& gpu) {
  // CUDA opens the files of GPUs that it does not use, so a ledger is the better witness.
  if (const Process* process = holder.inherited ? holder.inherited_from : holder.ledger;
      process != nullptr && !process->contexts.empty() && !gpu.uuid.empty() &&
      std::ranges::count(process->gpus, gpu.uuid, &ProcessGpu::uuid) > 0) {
    return bytes_on(process, gpu) > 0 ||
           std::ranges::any_of(process->contexts, [&](const auto& context) {
             return process->gpu_uuid(context.gpu) == gpu.uuid;
           });
  }
  if (holder.task->listed_by_nvml)
    return std::ranges::count(gpu.clients, holder.pid(), &NvmlClient::pid) > 0;
  return holder.task->has_device("nvidia" + std::to_string(gpu.minor));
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
    use.abandoned_bytes = abandoned_bytes(snapshot, holders, gpu);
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
