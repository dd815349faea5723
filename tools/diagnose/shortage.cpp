#include "diagnose/shortage.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/growth.h"
#include "diagnose/tensor_growth.h"
#include "files.h"
#include "units.h"

namespace cudaclean {
namespace {

using ledger::Shortage;

uint64_t excess(uint64_t more, uint64_t less) { return more - std::min(more, less); }

// The room that the process had to work in.
struct GpuRoom {
  uint64_t capacity = 0;
  uint64_t free = 0;
  uint64_t others = 0;
  std::string cap;  // what keeps it from the rest of the GPU, if anything does
};

GpuRoom room_of(const Process& process, const Shortage& shortage) {
  const uint64_t total = process.gpus[shortage.gpu].total_bytes;
  const uint64_t own = std::max(shortage.own_bytes, shortage.reserved_bytes);
  const bool knows_free = shortage.free_bytes != ledger::kUnknownBytes;
  const uint64_t free = knows_free ? shortage.free_bytes : 0;
  const bool gpu_had_room = shortage.asked_bytes != 0 && free >= shortage.asked_bytes;
  const uint64_t under_limit = excess(shortage.limit_bytes, shortage.own_bytes);
  if (shortage.limit_bytes != 0 && shortage.asked_bytes != 0 && (!knows_free || under_limit < free))
    return {shortage.limit_bytes, under_limit, 0, gpu_had_room ? "CUDACLEAN_LIMIT" : ""};
  if (shortage.by_pool != 0 && gpu_had_room && free > total / 10)
    return {own, 0, 0, "the framework's memory fraction or pool size"};
  // Its own context is in no ledger.
  const uint64_t context = std::min<uint64_t>(total / 16, 768U << 20);
  const bool can_tell = knows_free || shortage.asked_bytes == 0;
  return {total, free, can_tell ? excess(total, free + own + context) : 0, ""};
}

// The growth that holds the most, and all of it.
struct Leaks {
  std::optional<Finding> first;
  uint64_t bytes = 0;
};

Leaks leaks_of(const Process& process, const Shortage& shortage, Routes& routes) {
  Leaks leaks;
  for (const Finding& finding : growth_findings(
           process, routes, find_piles_at_shortage(process, routes), "was still rising")) {
    if (!leaks.first) leaks.first = finding;
    leaks.bytes += finding.bytes;
  }
  if (shortage.tensor_bytes != 0) return leaks;
  const WorkPeriod work{process.header.created_ns, shortage.time_ns, {}};
  for (const auto& [ref, site] : process.sites) {
    const ledger::Site* one = &site;
    if (site.gpu != shortage.gpu || account_of(site.kind) != ledger::Account::kDevice ||
        !find_growth({&one, 1}, work)) {
      continue;
    }
    leaks.bytes += site.live_bytes;
    if (leaks.first && leaks.first->bytes >= site.live_bytes) continue;
    leaks.first = {
        "growth",
        process.pid,
        fmt::format("One line keeps {} ({}), and their number was still rising",
                    counted(site.live_count, "allocation"), format_size(site.live_bytes)),
        &process,
        site.stack,
        site.live_bytes};
  }
  return leaks;
}

const char* fix_for_fragments(const Process& process) {
  const bool expands = std::ranges::any_of(
      process.sites, [](const auto& entry) { return entry.second.kind == ledger::Kind::kVirtual; });
  if (process.tensors && process.tensors->sees("TensorFlow"))
    return "Set TF_GPU_ALLOCATOR=cuda_malloc_async.";
  return expands || !process.tensors || process.tensors->pools.stream_ordered != 0
             ? "Make the long-lived tensors first, or use fewer different sizes."
             : "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
}

bool got_over_it(const Process& process, const Shortage& shortage) {
  constexpr uint64_t kTidyingUp = 32;  // tensors that a handler may make on the way out
  if (process.ended_well()) return true;
  if (shortage.tensor_bytes != 0 && process.tensors)
    return excess(process.tensors->pools.clock, shortage.clock) > kTidyingUp;
  return !process.allocations.empty() && process.allocations.back().time_ns > shortage.time_ns;
}

}  // namespace

Explanation explain(const Process& process, const Shortage& shortage, Routes& routes) {
  const GpuRoom room = room_of(process, shortage);
  const Leaks leaks = leaks_of(process, shortage, routes);
  const uint64_t idle =
      shortage.tensor_bytes != 0 ? excess(shortage.reserved_bytes, shortage.tensor_bytes) : 0;
  const uint64_t largest = std::max({leaks.bytes, idle, room.others});
  const std::string asked = format_size(shortage.asked_bytes);
  if (largest > room.capacity / 10 &&
      leaks.bytes + idle + room.others + room.free >= shortage.asked_bytes) {
    if (leaks.first && largest == leaks.bytes) {
      return {"leak", "a leak. " + leaks.first->message + ".",
              "Find what keeps them. Store numbers with .item(), or tensors with .detach().cpu().",
              leaks.first->stack};
    }
    if (largest == room.others) {
      return {"neighbour",
              fmt::format("a neighbour. About {} of the GPU is held by other processes.",
                          format_size(largest)),
              "Use another GPU, or wait for room: cudaclean run --wait-for SIZE -- ...",
              shortage.stack};
    }
    if (idle + room.free >= shortage.asked_bytes) {
      return {"fragmentation",
              fmt::format("fragmentation. {} of the pool is unused, but live tensors split it, and "
                          "no piece has {}.",
                          format_size(idle), asked),
              fix_for_fragments(process), shortage.stack};
    }
  }
  if (!room.cap.empty()) {
    return {"limit", fmt::format("a limit. The GPU has room, but {} allows no more.", room.cap),
            "Raise it, or use a smaller batch.", shortage.stack};
  }
  const uint64_t used = shortage.tensor_bytes != 0 ? shortage.tensor_bytes : shortage.own_bytes;
  return {"large-step",
          shortage.asked_bytes > room.capacity
              ? fmt::format("one large step. {} at once is more than the {} that it can have.",
                            asked, format_size(room.capacity))
              : fmt::format("one large step. It needs {} on top of the {} in use.",
                            shortage.asked_bytes != 0 ? asked : "a context", format_size(used)),
          "Use a smaller batch or model, lower precision, or activation checkpointing.",
          shortage.stack};
}

std::vector<TensorLine> lines_at_shortage(const Process& process, uint8_t gpu, Routes& routes) {
  std::vector<Share> shares =
      shares_of(process, [](const TensorSite& site) { return site.at_shortage; });
  std::erase_if(shares, [&](const Share& share) { return share.site->gpu != gpu; });
  return group_by_line(routes, shares, false);
}

bool has_open_shortage(const Process& process) {
  return process.shortage && !got_over_it(process, *process.shortage);
}

std::optional<Finding> out_of_memory_finding(const Process& process, Routes& routes) {
  if (!process.shortage || !has_open_shortage(process)) return std::nullopt;
  const Shortage& shortage = *process.shortage;
  const Explanation why = explain(process, shortage, routes);
  std::string_view rest = shortage.others;
  take_until(rest, '\n');
  const std::string_view holder = rest.starts_with("   ") ? trimmed(take_until(rest, '\n')) : "";
  const bool names_holder = std::string_view(why.cause) == "neighbour" && !holder.empty();
  Finding finding{
      "out-of-memory",
      process.pid,
      fmt::format("{} did not fit on cuda:{}. Cause: {} {}Fix: {}",
                  shortage.asked_bytes != 0 ? format_size(shortage.asked_bytes) : "a context",
                  shortage.gpu, why.reason,
                  names_holder ? fmt::format("The largest: {}. ", holder) : "", why.fix),
      &process,
      why.stack,
      shortage.asked_bytes};
  finding.cause = why.cause;
  return finding;
}

}  // namespace cudaclean
