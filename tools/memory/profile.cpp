#include "memory/profile.h"

#include <algorithm>

#include "files.h"
#include "memory/roles.h"

namespace cudaclean {
namespace {

// A job has thousands of stacks but few functions, so a frame is not copied for each of its lines.
struct Call {
  const Frame* code;
  uint64_t position;  // the line, or without one the address
};

std::vector<Call> calls_of(const Ledger& ledger, Ref ref) {
  std::vector<Call> calls;
  const auto raw = ledger.raw_stacks.find(ref);
  if (ledger.stacks.contains(ref) || raw == ledger.raw_stacks.end()) {
    for (const Frame& frame : ledger.stack(ref))
      calls.push_back({&frame, frame.file.empty() ? frame.address : frame.line});
    return calls;
  }
  for (const ledger::Frame& frame : raw->second.shown_native())
    calls.push_back({&ledger.code_of(frame.source), frame.position});
  for (const ledger::Frame& frame : raw->second.python)
    calls.push_back({&ledger.code_of(frame.source), frame.position});
  return calls;
}

// The innermost code that is no plumbing asked the driver. But an allocator that the user plugged
// into a framework asks for that framework.
void find_asker(const Ledger& ledger, const std::vector<Call>& calls, Sample& sample) {
  const auto asker = std::ranges::find_if(calls, [](const Call& call) {
    return call.code->pool != nullptr || call.code->whose != Whose::kFramework;
  });
  if (asker != calls.end()) sample.pool = asker->code->pool;
  sample.asked_by_user = asker == calls.end() || asker->code->whose >= Whose::kStarted;
  if (!sample.asked_by_user) {
    // NVIDIA's libraries share a row, and users know them one by one.
    const std::string_view file = file_name(asker->code->module);
    sample.library = sample.pool == &row_of(Framework::kNvidia) ? file.substr(0, file.find('.'))
                                                                : asker->code->owner;
  }
  for (const auto& [frame, position] : calls) {
    if (frame->python || frame->pool == nullptr || !ledger.tensors ||
        !ledger.tensors->was_replaced(*frame->pool))
      continue;
    sample.pool = frame->pool;
    sample.library = frame->owner;
    sample.asked_by_user = false;
  }
}

}  // namespace

Profile::Profile(const Ledger& ledger) : ledger_(ledger) {
  for (const auto& [ref, site] : std::map(ledger.sites.begin(), ledger.sites.end())) {
    Sample& sample = samples_.emplace_back(Sample{ref, site.stack, site.gpu, site.kind});
    sample.live = sample.at_oom = {site.live_bytes, site.live_count};
    if (ledger.oom && ledger.oom->has_sites != 0) sample.at_oom = site.at_oom;
    sample.unused_at_oom = site.unused_at_oom;
    sample.swept = {site.swept_bytes, site.swept_count};
    sample.high = {site.high_bytes, std::max(site.floor.after.count, site.live_count)};
    sample.at_peak = {site.bytes_at_peak, 0};
    sample.at_end = sample.unfreed();
    sample.floor = site.floor;
    add_lines(sample);
    if (sample.pool == nullptr || !sample.is_in(ledger::Account::kDevice)) continue;
    sample.holds_tensors = ledger.tensors && ledger.tensors->sees(*sample.pool);
    if (sample.pool->has_blocks && !sample.holds_tensors) unseen_pools_.insert(sample.pool);
  }
  if (!ledger.tensors) return;
  const uint64_t clock = ledger.tensors->pools.clock;
  for (const PoolRow& pool : kPools) {
    if (ledger.tensors->was_replaced(pool) && !ledger.tensors->sees(pool))
      unseen_pools_.insert(&pool);
  }
  for (const TensorSite& site : ledger.tensors->sites) {
    Sample& sample = samples_.emplace_back(
        Sample{site.id, site.stack, site.gpu, {}, &row_of(site.framework), site.flags, site.live});
    sample.high = site.high;
    sample.at_peak = {site.bytes_at_peak, 0};
    sample.at_oom = site.at_oom;
    sample.at_end = site.last_freed == clock ? site.held : site.live;
    sample.made = site.made;
    sample.floor = site.floor;
    sample.most_outlived = site.most_outlived;
    sample.from_failed_step = site.from_failed_step;
    sample.module = ledger.text(site.module);
    add_lines(sample);
  }
  give_roles(ledger, std::span(samples_).last(ledger.tensors->sites.size()));
}

const Sample& Profile::sample_of(const ledger::Allocation& allocation) const {
  static const Sample lost;
  const auto of_driver = std::span(samples_).first(ledger_.sites.size());
  const auto found = std::ranges::lower_bound(of_driver, allocation.site, {}, &Sample::id);
  return found != of_driver.end() && found->id == allocation.site ? *found : lost;
}

void Profile::add_lines(Sample& sample) {
  const std::vector<Call> calls = calls_of(ledger_, sample.stack);
  if (!sample.is_tensor()) find_asker(ledger_, calls, sample);
  if (!calls.empty() && calls.back().code->python)
    sample.thread_root = std::hash<std::string>()(calls.back().code->function);
  const auto rank = [](const Call& call) { return rank_of(*call.code); };
  const auto inner = std::ranges::find_if(calls, rank);
  if (inner == calls.end()) return;
  const auto place = [&](const Call& call) {
    const std::string& path = call.code->file.empty() ? call.code->module : call.code->file;
    const auto [entry, is_new] = places_.try_emplace({path, call.position}, *call.code);
    if (path == call.code->module) {
      entry->second.address = call.position;
    } else {
      entry->second.line = static_cast<uint32_t>(call.position);
    }
    return &entry->second;
  };
  sample.inner = place(*inner);
  sample.own = place(*std::ranges::max_element(calls, {}, rank));
}

std::vector<Line> Profile::lines(const std::function<Amount(const Sample&)>& amount_of) const {
  std::vector<std::pair<Amount, const Sample*>> shares;
  for (const Sample& sample : samples_) {
    if (const Amount amount = amount_of(sample); amount.bytes > 0 || amount.count > 0)
      shares.emplace_back(amount, &sample);
  }
  std::ranges::stable_sort(shares, std::greater(), [](const auto& one) { return one.first.bytes; });
  using Key = std::tuple<const Frame*, uint8_t, const PoolRow*, std::optional<ledger::Kind>>;
  std::map<Key, size_t> index;
  std::vector<Line> lines;
  for (const auto& [amount, sample] : shares) {
    const Key key{sample->own, sample->gpu, sample->pool, sample->kind};
    const auto [entry, is_new] = index.try_emplace(key, lines.size());
    Line& line = is_new ? lines.emplace_back() : lines[entry->second];
    line.amount = line.amount + amount;
    line.samples.push_back(sample);
  }
  std::ranges::stable_sort(lines, std::greater(),
                           [](const Line& line) { return line.amount.bytes; });
  return lines;
}

}  // namespace cudaclean
