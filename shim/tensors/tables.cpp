#include "tensors/tables.h"

#include <algorithm>

#include "clock.h"
#include "ledger/sums.h"
#include "steps/floor.h"

namespace cudaclean::tensors {
namespace {

using ledger::TensorSite;
using EventKind = ledger::Event::Kind;
using Change = ledger::Writer::Change;

constexpr size_t kMostKeys = 1U << 18;  // code that is compiled again and again leaves dead ones
constexpr uint32_t kCrowdedBytes = 6U << 20;

ledger::Header header_beside(const ledger::Header& of_ledger, const std::string& folder) {
  ledger::Header header{};
  header.magic = ledger::kTensorMagic;
  header.version = ledger::kTensorVersion;
  header.header_bytes = header.used = uint32_t{sizeof header} + bytes_for_ring(folder);
  header.owner = of_ledger.owner;
  header.created_ns = of_ledger.created_ns;
  header.gpu_count = of_ledger.gpu_count;
  std::ranges::copy(of_ledger.job, header.job);
  return header;
}

}  // namespace

uint8_t flags_of(const stacks::ModelFrames& frames) {
  return (frames.depth > 0 ? TensorSite::kInModel : 0) |
         (frames.loads > 0 ? TensorSite::kLoads : 0) |
         (frames.depth + frames.loads > 1 ? TensorSite::kNested : 0) |
         (frames.optimizes ? TensorSite::kInOptimizer : 0) |
         (frames.builds_module ? TensorSite::kBuildsModule : 0);
}

Tables::Tables(const std::string& folder, const ledger::Header& of_ledger, steps::Clock& clock,
               bool watches_highs)
    : writer_(folder, header_beside(of_ledger, folder), ledger::kTensorSuffix),
      clock_(clock),
      watches_highs_(watches_highs) {
  const Change change(writer_, kRoom);
  pools_ = writer_.append(ledger::Pools{});
}

[[gnu::hot, gnu::flatten]] bool Tables::enter(const Caller& caller, const Tensor& tensor,
                                              uint64_t now_ns) noexcept {
  const Change change(writer_, kRoom);
  auto* known = paths_.find(caller.key);
  auto& place = live_.slot_for(tensor.address);
  if (known == nullptr || !live_.has_room() || place.key != 0) [[unlikely]]
    return false;
  auto& [site, work] = known->value;
  const uint64_t with_self = caller.in_call ? 0 : work.frames.with_self;
  clock_.note_tensor(work, with_self != 0 ? caller.hash_modules(*caller.frames, with_self) : 0,
                     caller.in_call, tensor.bytes, writer_.header().totals[0].peak_bytes);
  ledger::Pools& all = pools();
  live_.fill(place, tensor.address,
             {tensor.bytes, all.clock + 1, site, tensor.gpu, work.frames.optimizes});
  ++all.clock;
  // What one pool does not know must not replace what a stream-ordered one has told.
  if (tensor.reserved_bytes != ledger::kUnknownBytes || (all.stream_ordered >> tensor.gpu & 1) == 0)
    all.reserved_bytes[tensor.gpu] = tensor.reserved_bytes;
  if (site != 0 && work.opens_pass) [[unlikely]]
    site_at(site).flags |= TensorSite::kOpensPass;
  const uint64_t events =
      ring_.add(EventKind::kMade, tensor.gpu, tensor.address, tensor.bytes, site, now_ns);
  if (site != 0) [[likely]]
    add_to_site(site, tensor.bytes, events, now_ns);
  const ledger::Total& total = writer_.header().totals[0];
  if (total.live_bytes + tensor.bytes > total.peak_bytes) [[unlikely]]
    peak_clock_ = all.clock;
  if (!work.frames.optimizes) outside_optimizer_ = all.clock;
  highest_in_backward_ = std::max(highest_in_backward_, total.live_bytes + tensor.bytes);
  ledger::add_to_totals(writer_, ledger::Account::kDevice, tensor.gpu, tensor.bytes, now_ns);
  return true;
}

TensorSite& Tables::site_to_change(Ref ref) {
  TensorSite& site = site_at(ref);
  if (site.peak_epoch != writer_.header().peak_epoch) [[unlikely]] {
    site.passing_at_peak = 0;
    ledger::note_share_of_peak(writer_.header(), site, site.live.bytes);
  }
  return site;
}

void Tables::add_to_site(Ref ref, uint64_t bytes, uint64_t events, uint64_t now_ns) {
  TensorSite& site = site_to_change(ref);
  const ledger::Amount before = site.live;
  site.live = {before.bytes + bytes, before.count + 1};
  if (site.live.bytes > site.high.bytes || site.live.count > site.high.count) [[unlikely]]
    note_high(site);
  site.last_made = pools().clock;
  site.events = events;
  ++site.made;
  steps::note_floor(writer_, ref + offsetof(TensorSite, floor), clock_, before, bytes, now_ns);
}

[[gnu::hot, gnu::flatten]] void Tables::strike(uint64_t address, uint64_t now_ns) {
  const Change change(writer_, kRoom);
  if (auto* slot = live_.find(address)) [[likely]]
    remove(slot, now_ns);
}

void Tables::remove(FlatMap<Live>::Slot* slot, uint64_t now_ns) {
  const Live tensor = slot->value;
  const uint64_t events =
      ring_.add(EventKind::kFreed, tensor.gpu, slot->key, tensor.bytes, tensor.site, now_ns);
  live_.erase(slot);
  clock_.note_free();
  if (tensor.site != 0) [[likely]] {
    TensorSite& site = site_to_change(tensor.site);
    if (tensor.born <= peak_clock_ && tensor.born > backward_began_) [[unlikely]]
      site.passing_at_peak += tensor.bytes;
    if (tensor.by_optimizer && tensor.born <= outside_optimizer_) site.has_outlived = 1;
    if (site.last_freed != pools().clock) site.held = site.live;
    site.last_freed = pools().clock;
    site.events = events;
    site.live = {site.live.bytes - tensor.bytes, site.live.count - 1};
  }
  ledger::take_from_totals(writer_, ledger::Account::kDevice, tensor.gpu, tensor.bytes, now_ns);
}

void Tables::prepare(uint64_t key, const Tensor& tensor, const Origin& origin) {
  const Change change(writer_, kRoom);
  if (auto* stale = live_.find(tensor.address)) remove(stale, now_ns());  // its free went unseen
  live_.make_room();
  pools().seen |= bit_of(tensor.framework);
  if (tensor.stream_ordered) pools().stream_ordered |= 1U << tensor.gpu;
  Ref& site = sites_[uint64_t{origin.stack} << 16 | bit_of(tensor.framework) << 8 | tensor.gpu];
  if (site == 0) {
    TensorSite record{};
    record.stack = origin.stack;
    record.gpu = tensor.gpu;
    record.framework = tensor.framework;
    record.flags = origin.flags;
    record.first_made = pools().clock;
    if (!origin.module.empty()) record.module = writer_.intern(origin.module);
    site = writer_.append(record);
    if (site != 0 && tensor.framework == Framework::kPyTorch &&
        (origin.flags & TensorSite::kForCaller) != 0)
      backward_sites_.push_back(site);
  }
  if (paths_.find(key) == nullptr) add_path(key, site, origin);
}

void Tables::add_path(uint64_t key, Ref site, const Origin& origin) {
  if (paths_.size() >= kMostKeys) {
    paths_.clear();
    latest_keys_.clear();
  }
  paths_.make_room();
  // Python rewrites its instructions as it warms up, so a new path may be old work.
  steps::Work work{.frames = {}, .first_step = site != 0 ? site_at(site).floor.first_step : 0};
  // A path that only got a new key goes on where it was, or a step would end in the wrong place.
  const uint64_t old_key = std::exchange(latest_keys_[{site, origin.instructions}], key);
  if (const auto* old = paths_.find(old_key)) work = old->value.work;
  work.frames = origin.frames;
  paths_.insert(key, {site, work});
}

Ref Tables::find_stack(uint64_t hash) {
  const Change change(writer_, kRoom);
  return stacks_.find(hash);
}

bool Tables::is_crowded() {
  const Change change(writer_, kRoom);
  return record_bytes() > kCrowdedBytes;
}

Ref Tables::add_stack(uint64_t hash, const stacks::Described& stack, Ref outer) {
  if (const Change change(writer_, kRoom + stack.most_bytes() + ledger::kMostRecordBytes);
      record_bytes() <= 2 * kCrowdedBytes) {
    return stacks_.add(hash, stack, outer);
  }
  set_flag(writer_.header(), ledger::kIncomplete);
  file().warn_once("no new stack fits the tensor file in", "the program has too many distinct ones",
                   "The job runs on. The file keeps exact totals, and is marked incomplete.");
  return 0;
}

Status Tables::status() {
  const Change change(writer_, kRoom);
  return {pools().clock, writer_.header().totals[0].live_bytes};
}

void Tables::note_unseen(uint8_t ledger::Pools::*why, Framework framework) {
  const Change change(writer_, kRoom);
  pools().*why |= bit_of(framework);
}

uint64_t Tables::bytes_of_backward() {
  uint64_t bytes = 0;
  for (const Ref ref : backward_sites_) bytes += site_at(ref).live.bytes;
  return bytes;
}

void Tables::begin_backward() {
  const Change change(writer_, kRoom);
  backward_began_ = pools().clock;
  pools().in_backward = 1;
  highest_in_backward_ = writer_.header().totals[0].live_bytes;
  others_at_backward_ = highest_in_backward_ - bytes_of_backward();
}

// The step's activations are what the call freed of the forward pass, or all that came and went.
void Tables::end_backward() {
  const Change change(writer_, kRoom);
  if (std::exchange(backward_began_, UINT64_MAX) == UINT64_MAX) return;
  ledger::Pools& all = pools();
  backward_ended_ = all.clock;
  for (const Ref ref : backward_sites_)
    site_at(ref).most_outlived = std::max(site_at(ref).most_outlived, site_at(ref).live.bytes);
  const uint64_t live = writer_.header().totals[0].live_bytes;
  const uint64_t highest =
      std::max({live, highest_in_backward_, others_at_backward_ + bytes_of_backward()});
  all.most_step_bytes = std::max(all.most_step_bytes, highest - live);
  all.in_backward = 0;
  ++all.backward_calls;
  ring_.add(EventKind::kBackwardEnded, 0, 0, 0, 0, now_ns());
}

size_t Tables::list_since(uint64_t clock, std::span<Listed> out) {
  const Change change(writer_, kRoom);
  size_t count = 0;
  for (const auto& [address, tensor] : live_.slots()) {
    if (address == 0 || tensor.born <= clock) continue;
    if (count < out.size()) out[count] = {address, tensor.bytes, tensor.born, tensor.site};
    ++count;
  }
  return count;
}

}  // namespace cudaclean::tensors
