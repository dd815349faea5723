#include "render/out_of_memory.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/gpu_use.h"
#include "diagnose/shortage.h"
#include "files.h"
#include "observe/frameworks.h"
#include "render/stack_text.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

struct Portion {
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

std::string render_largest(std::vector<Portion> rows, size_t most) {
  std::ranges::stable_sort(rows, std::greater(), &Portion::bytes);
  if (rows.size() > most) {
    Portion rest{0, fmt::format("{} more", rows.size() - most + 1)};
    for (; rows.size() >= most; rows.pop_back()) rest.bytes += rows.back().bytes;
    rows.push_back(rest);
  }
  std::string text;
  for (const Portion& row : rows) {
    text += fmt::format("  {:>10}  {}\n", row.bytes > 0 ? format_size(row.bytes) : "?", row.what);
  }
  return text;
}

std::vector<Portion> other_holders(const Snapshot& snapshot, const std::vector<Holder>& holders,
                                   int pid, const NvmlGpu& gpu) {
  std::vector<Portion> rows;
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
    std::string notes = holder.task->unlisted ? "hidden from us" : holder.task->user;
    if (origin != nullptr) notes += fmt::format(", ended, held by pid {}", holder.pid());
    if (holder.verdict != Verdict::kInUse) notes += fmt::format(", {}", name_of(holder.verdict));
    rows.push_back(
        {bytes_held(snapshot, holder, gpu), fmt::format("pid {} ({}) {}", owner, printable(notes),
                                                        shortened(holder.task->title, 48))});
  }
  for (const NvmlClient& client : gpu.clients) {
    if (snapshot.nvml_pids_are_ours && named.insert(client.pid).second) {
      rows.push_back({client.bytes.value_or(0),
                      fmt::format("pid {} (ended, or not visible from here)", client.pid)});
    }
  }
  return rows;
}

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

std::string render_tensor_share(const Process& process, const ledger::Shortage& shortage,
                                Routes& routes, const StackFor& stack_for) {
  std::vector<Portion> rows;
  for (const TensorLine& line : lines_at_shortage(process, shortage.gpu, routes)) {
    const Frame own = process.python_frame(routes.of(line.largest->stack).own);
    rows.push_back({line.amount.bytes,
                    fmt::format("{} ({})", own.file.empty() ? "an unknown line" : line_of({own}),
                                counted(line.amount.count, "tensor"))});
  }
  return fmt::format(
      "  Asked by {}\n  Its tensors took {} of the {} reserved. The largest lines:\n{}",
      line_of(stack_for(process, shortage.stack)), format_size(shortage.tensor_bytes),
      format_size(shortage.reserved_bytes), render_largest(rows, 5));
}

}  // namespace

std::string render_shortage(const Process& process, const ledger::Shortage& shortage,
                            const StackFor& stack_for) {
  Routes routes(process);
  const Explanation why = explain(process, shortage, routes);
  std::string text = "  Cause: " + shortened(why.reason, 300) + "\n";
  const Frame* own = user_frame(stack_for(process, why.stack));
  if (own != nullptr && std::string_view(why.cause) == "leak" && !own->source.empty())
    text += "      " + shortened(own->source, 100) + "\n";
  text += "  Fix: " + why.fix + "\n";
  return text + (shortage.tensor_bytes != 0
                     ? render_tensor_share(process, shortage, routes, stack_for)
                     : render_driver_share(process, shortage.gpu, shortage.stack, stack_for));
}

std::string render_holders_then(const Process& process) {
  std::string_view rest = process.shortage ? process.shortage->others : "";
  if (rest.find("Other holders:") == std::string_view::npos) return {};
  std::string text = "  At that moment:\n";
  while (!rest.empty()) text += "  " + printable(take_until(rest, '\n')) + "\n";
  return text;
}

std::string render_driver_share(const Process& process, uint8_t gpu, Ref asker,
                                const StackFor& stack_for) {
  std::vector<Portion> rows;
  for (const ledger::Site* site : largest_sites(process, gpu)) {
    const std::string line = line_of(stack_for(process, site->stack));
    auto same = std::ranges::find(rows, line, &Portion::what);
    if (same == rows.end()) same = rows.insert(same, {0, line});
    same->bytes += site->live_bytes;
    same->count += site->live_count;
  }
  for (Portion& row : rows) row.what += " (" + counted(row.count, "allocation") + ")";
  const std::string asked = "  Asked by " + line_of(stack_for(process, asker)) + "\n";
  return rows.empty() ? asked : asked + "  Its largest sites:\n" + render_largest(rows, 4);
}

std::string render_other_holders(const Snapshot& snapshot, const std::vector<Holder>& holders,
                                 int pid, const std::string& uuid) {
  const std::vector<GpuUse> uses = gpu_use(snapshot, holders);
  const auto use = std::ranges::find_if(
      uses, [&](const GpuUse& one) { return one.gpu->uuid == uuid && one.gpu->error == 0; });
  const bool by_nvml = use != uses.end();
  NvmlGpu gpu = by_nvml ? *use->gpu : NvmlGpu();
  gpu.uuid = uuid;
  std::string text = gpu.knows_memory()
                         ? fmt::format("  GPU {} has {} free of {}.", gpu.index,
                                       format_size(gpu.free_bytes), format_size(gpu.total_bytes))
                         : "  NVML gave no figures for this GPU.";
  const std::vector<Portion> rows = other_holders(snapshot, holders, pid, gpu);
  text += rows.empty() ? " No other holder can be seen.\n"
                       : " Other holders:\n" + render_largest(rows, 10);

  const bool any_abandoned = std::ranges::any_of(holders, [&](const Holder& holder) {
    return holder.verdict == Verdict::kAbandoned && holds_gpu(holder, gpu);
  });
  if (!any_abandoned)
    return rows.empty()
               ? text
               : text + "  None is known to be abandoned, so cudaclean reap would free nothing.\n";
  const bool has_size = by_nvml && use->abandoned_bytes > 0;
  return text + fmt::format("  {} is abandoned. To free it: cudaclean reap --gpu {} --yes\n",
                            has_size ? capitalized(abandoned_size(*use)) : "Some of it",
                            by_nvml ? std::to_string(gpu.index) : uuid);
}

}  // namespace cudaclean
