#include "memory/memory_findings.h"

#include <algorithm>

#include "memory/keepers.h"
#include "memory/why_out_of_memory.h"

namespace cudaclean {
namespace {

// How much more it may take at its peak.
uint64_t room_to_grow(const Snapshot& snapshot, const Ledger& ledger, const Growth& growth) {
  const bool in_pool = ledger.tensors && growth.of_tensors;
  const LedgerGpu& gpu = ledger.gpus[growth.gpu];
  uint64_t capacity = gpu.total_bytes;
  for (const NvmlGpu& seen : snapshot.nvml.gpus) {
    if (seen.uuid == gpu.uuid && seen.knows_memory())
      capacity = seen.free_bytes +
                 (in_pool ? ledger.tensors->pools.reserved_bytes[growth.gpu] : gpu.live_bytes);
  }
  return gain((in_pool ? ledger.tensors->gpus[growth.gpu] : gpu).peak_bytes, capacity);
}

void add_forecasts(const Snapshot& snapshot, const Ledger& ledger, std::vector<Finding>& findings) {
  constexpr uint64_t kShortestPauseNs = 5'000'000'000;
  // It will not fill the GPU if it is the host's memory, or in a container that is full before.
  const auto has_no_end = [&](const Finding& finding) {
    const auto* growth = finding.as<Growth>();
    const uint64_t full = bytes_when_full(finding);
    return growth != nullptr && !growth->is_pinned && growth->gpu < ledger.gpus.size() &&
           (full == 0 || full - finding.amount.bytes > room_to_grow(snapshot, ledger, *growth));
  };
  std::map<uint8_t, double> rates;
  for (const Finding& finding : findings) {
    if (const auto* growth = finding.as<Growth>();
        has_no_end(finding) && snapshot.now_ns < growth->quiet_ns + kShortestPauseNs)
      rates[growth->gpu] += growth->bytes_per_second;
  }
  for (Finding& finding : findings) {
    auto* growth = std::get_if<Growth>(&finding.what);
    if (has_no_end(finding) && rates[growth->gpu] > 0)
      growth->seconds_to_full =
          static_cast<double>(room_to_grow(snapshot, ledger, *growth)) / rates[growth->gpu];
  }
}

}  // namespace

MemoryFindings::MemoryFindings(const Profile& profile, const MemoryQuestion& question)
    : profile_(profile) {
  const ledger::OutOfMemory* oom = open_oom(profile.ledger());
  if (oom != nullptr) ran_out_ = explain(profile, *oom);
  for (const Sample& sample : profile.samples()) {
    if (question.leaks && !sample.is_tensor() && !sample.is_in(ledger::Account::kImported) &&
        (sample.asked_by_user || question.strict) && sample.unfreed().count > 0)
      leaking_.insert(&sample);
  }
  climbs_ = find_climbs(profile, {question.warm_up, oom});
  std::erase_if(climbs_, [&](const Climb& climb) { return leaking_.contains(climb.sample); });
  suspects_.assign(leaking_.begin(), leaking_.end());
  for (const Climb& climb : climbs_) suspects_.push_back(climb.sample);
}

std::vector<Finding> MemoryFindings::of(const std::function<bool(const Sample&)>& is_chosen) const {
  const Ledger& ledger = profile_.ledger();
  std::vector<Climb> climbs = climbs_;
  std::erase_if(climbs, [&](const Climb& climb) { return !is_chosen(*climb.sample); });
  std::vector<Finding> findings = growth_findings(profile_, climbs);
  // Beside a failure with another cause, only growth that took a real share of the GPU matters.
  if (const RanOut* why = ran_out_ ? ran_out_->as<RanOut>() : nullptr;
      why && why->cause != RanOut::Cause::kLeak) {
    std::erase_if(findings, [&](const Finding& finding) {
      return finding.amount.bytes < ledger.gpus[why->gpu].total_bytes / 10;
    });
  }
  for (const Line& line : profile_.lines([&](const Sample& sample) {
         return leaking_.contains(&sample) && is_chosen(sample) ? sample.unfreed() : Amount{};
       })) {
    const bool swept =
        std::ranges::none_of(line.samples, [](const Sample* one) { return one->live.count > 0; });
    findings.push_back({Leak{line.largest().kind.value_or(ledger::Kind::kDevice), swept},
                        ledger.pid, &ledger, line.largest().stack, line.amount});
  }
  return findings;
}

std::vector<Finding> memory_findings(const Snapshot& snapshot, const Ledger& ledger, bool leaks) {
  const Profile profile(ledger);
  const MemoryFindings all(profile, {leaks});
  std::vector<Finding> findings = all.of([](const Sample&) { return true; });
  std::erase_if(findings, std::mem_fn(&Finding::is_warning));
  join_by_keeper(findings);
  if (ledger.state == State::kRunning) add_forecasts(snapshot, ledger, findings);
  if (all.ran_out()) findings.push_back(*all.ran_out());
  return findings;
}

}  // namespace cudaclean
