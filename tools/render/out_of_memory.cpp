#include "render/out_of_memory.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/frameworks.h"
#include "diagnose/gpu_use.h"
#include "render/stack_text.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

struct Share {
  uint64_t bytes = 0;  // 0 if not known
  std::string what;
  uint64_t count = 0;
};

// The end of a path or a command says the most.
std::string shortened(std::string_view text, size_t most) {
  if (text.size() <= most) return printable(text);
  const size_t head = most / 3;
  return printable(text.substr(0, head)) + "..." +
         printable(text.substr(text.size() - most + head));
}

std::string line_of(const Stack& stack) {
  if (stack.empty()) return "an unknown line";
  const Frame* frame = user_frame(stack);
  return shortened(describe(frame != nullptr ? *frame : stack.front()), 80);
}

std::string render_largest(std::vector<Share> shares, size_t most) {
  std::ranges::stable_sort(shares, std::greater(), &Share::bytes);
  if (shares.size() > most) {
    Share rest{0, fmt::format("{} more", shares.size() - most + 1)};
    for (; shares.size() >= most; shares.pop_back()) rest.bytes += shares.back().bytes;
    shares.push_back(rest);
  }
  std::string text;
  for (const Share& share : shares) {
    text +=
        fmt::format("  {:>10}  {}\n", share.bytes > 0 ? format_size(share.bytes) : "?", share.what);
  }
  return text;
}

std::vector<Share> other_shares(const Snapshot& snapshot, const std::vector<Holder>& holders,
                                int pid, const NvmlGpu& gpu) {
  std::vector<Share> shares;
  std::set<int> named{pid};
  for (const Holder& holder : holders) {
    // With neither NVML nor a ledger, nothing tells which GPU a holder uses.
    const bool may_hold =
        gpu.minor < 0 && holder.ledger == nullptr && holder.inherited_from == nullptr;
    if (!may_hold && !holds_gpu(holder, gpu)) continue;
    // Workers that only inherited the files count once, as the process that they outlived.
    const Process* origin = holder.inherited_from;
    if (!has_memory(snapshot, holder)) continue;
    const int owner = origin != nullptr ? origin->pid : holder.pid();
    if (!named.insert(owner).second) continue;
    std::string notes = holder.task->user;
    if (origin != nullptr) notes += fmt::format(", ended, held by pid {}", holder.pid());
    if (holder.verdict != Verdict::kInUse) notes += fmt::format(", {}", name_of(holder.verdict));
    shares.push_back(
        {bytes_held(snapshot, holder, gpu), fmt::format("pid {} ({}) {}", owner, printable(notes),
                                                        shortened(holder.task->command, 48))});
  }
  for (const NvmlClient& client : gpu.clients) {
    if (snapshot.nvml_pids_are_ours && named.insert(client.pid).second) {
      shares.push_back({client.bytes.value_or(0),
                        fmt::format("pid {} (ended, or not visible from here)", client.pid)});
    }
  }
  return shares;
}

}  // namespace

std::vector<const ledger::Site*> largest_sites(const Process& process, uint8_t gpu) {
  constexpr size_t kMostSites = 256;  // naming them takes time, and a job is waiting
  std::vector<const ledger::Site*> sites;
  for (const auto& [ref, site] : process.sites) {
    if (site.gpu == gpu && site.live_bytes > 0 &&
        account_of(site.kind) == ledger::Account::kDevice) {
      sites.push_back(&site);
    }
  }
  std::ranges::sort(sites, std::greater(), &ledger::Site::live_bytes);
  sites.resize(std::min(sites.size(), kMostSites));
  return sites;
}

std::string render_own_share(const Process& process, const ledger::Failure& failure) {
  std::vector<Share> shares;
  for (const ledger::Site* site : largest_sites(process, failure.gpu)) {
    const std::string line = line_of(process.stack(site->stack));
    auto same = std::ranges::find(shares, line, &Share::what);
    if (same == shares.end()) same = shares.insert(same, {0, line});
    same->bytes += site->live_bytes;
    same->count += site->live_count;
  }
  for (Share& share : shares) share.what += " (" + counted(share.count, "allocation") + ")";
  const std::string asked = "  Asked by " + line_of(process.stack(failure.stack)) + "\n";
  return shares.empty() ? asked : asked + "  Its largest sites:\n" + render_largest(shares, 4);
}

std::string render_other_holders(const Snapshot& snapshot, const std::vector<Holder>& holders,
                                 int pid, const std::string& uuid) {
  const std::vector<GpuUse> uses = gpu_use(snapshot, holders);
  const auto use = std::ranges::find_if(
      uses, [&](const GpuUse& one) { return one.gpu->uuid == uuid && one.gpu->error == 0; });
  const bool by_nvml = use != uses.end();
  NvmlGpu gpu = by_nvml ? *use->gpu : NvmlGpu();
  gpu.uuid = uuid;
  std::string text = by_nvml
                         ? fmt::format("  GPU {} has {} free of {}.", gpu.index,
                                       format_size(gpu.free_bytes), format_size(gpu.total_bytes))
                         : "  NVML gave no figures for this GPU.";
  const std::vector<Share> shares = other_shares(snapshot, holders, pid, gpu);
  text += shares.empty() ? " No other holder can be seen.\n"
                         : " Other holders:\n" + render_largest(shares, 10);

  const bool any_abandoned = std::ranges::any_of(holders, [&](const Holder& holder) {
    return holder.verdict == Verdict::kAbandoned && holds_gpu(holder, gpu);
  });
  if (!any_abandoned)
    return shares.empty()
               ? text
               : text + "  None is known to be abandoned, so cudaclean reap would free nothing.\n";
  const bool has_size = by_nvml && use->abandoned_bytes > 0;
  return text + fmt::format("  {} is abandoned. To free it: cudaclean reap --gpu {} --yes\n",
                            has_size ? capitalized(abandoned_size(*use)) : "Some of it",
                            by_nvml ? std::to_string(gpu.index) : uuid);
}

}  // namespace cudaclean
