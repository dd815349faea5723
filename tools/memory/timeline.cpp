#include "memory/timeline.h"

#include <utility>

#include "memory/roles.h"

namespace cudaclean {
namespace {

using EventKind = ledger::Event::Kind;

// Goes through the ring once.
class Replay {
 public:
  Replay(const Profile& profile, const Tensors& tensors) {
    const auto samples = std::span(profile.samples()).last(tensors.sites.size());
    for (size_t at = 0; at < samples.size(); ++at)
      sites_[samples[at].id] = {&samples[at], tensors.sites[at].events, samples[at].live};
  }

  void take(uint64_t number, const ledger::Event& raw) {
    latest_ns_ = std::max(latest_ns_, raw.time_ns());  // each thread reads the clock for itself
    if (raw.kind() == EventKind::kBackwardEnded) return end_backward();
    TensorEvent event{raw.kind(), raw.gpu()};
    event.time_ns = latest_ns_;
    event.address = raw.address;
    event.bytes = raw.bytes();
    if (raw.kind() == EventKind::kRefused) {
      event.stack = raw.record() != 0 ? raw.record() | kTensorRefs : 0;
    } else {
      const auto found = sites_.find(raw.record());
      Site& site = found != sites_.end() ? found->second : lost_site_;
      event.stack = site.sample->stack;
      event.role = site.sample->role;
      // A running job's site was read some time before the ring, and knows when.
      const Amount in_sums = number < site.events ? Amount{event.bytes, 1} : Amount{};
      raw.kind() == EventKind::kMade ? take_made(event, site, in_sums)
                                     : take_freed(event, site, in_sums);
    }
    timeline_.events.push_back(event);
  }

  Timeline finish() {
    for (auto& [id, site] : sites_) add_lasting(site);
    std::map<size_t, Site*> in_order;
    for (const auto& [address, made] : live_) in_order[made.at] = made.site;
    for (const auto& [at, site] : in_order) {
      TensorEvent& event = timeline_.events[at];
      event.has_no_pair = true;
      event.role = role_of_live(*site, event.bytes);
    }
    return std::move(timeline_);
  }

 private:
  struct Site {
    const Sample* sample = nullptr;
    uint64_t events = 0;
    Amount with_freed{};   // what it held when it was read, and what it had freed by then
    Amount not_lasting{};  // of that, what the ring has an event for
    Roles given{};         // to the tensors that are live at the end
  };
  struct Made {
    size_t at;
    Site* site;
  };

  void take_made(const TensorEvent& event, Site& site, Amount in_sums) {
    site.not_lasting = site.not_lasting + in_sums;
    live_[event.address] = {timeline_.events.size(), &site};
    if (!site.sample->is_backward()) may_be_in_first_backward_ = false;
  }

  // What a backward() frees of its own making is no gradient.
  void take_freed(TensorEvent& event, Site& site, Amount in_sums) {
    site.with_freed = site.with_freed + in_sums;
    const auto made = live_.extract(event.address);
    event.has_no_pair = made.empty();
    if (made.empty()) site.not_lasting = site.not_lasting + Amount{event.bytes, 1};
    if (!site.sample->is_backward()) return;
    if (made.empty() && may_be_in_first_backward_) doubtful_.push_back(timeline_.events.size());
    if (!made.empty() && made.mapped().at >= after_backward_)
      event.role = timeline_.events[made.mapped().at].role = TensorRole::kActivations;
  }

  // The ring may have begun inside this one.
  void end_backward() {
    after_backward_ = timeline_.events.size();
    if (!std::exchange(may_be_in_first_backward_, false)) return;
    for (const size_t at : doubtful_) timeline_.events[at].role = TensorRole::kActivations;
  }

  void add_lasting(Site& site) {
    const Amount amount{gain(site.not_lasting.bytes, site.with_freed.bytes),
                        gain(site.not_lasting.count, site.with_freed.count)};
    if (amount.bytes == 0) return;
    timeline_.lasting.push_back(
        {site.sample->gpu, role_of_live(site, amount.bytes), site.sample->stack, amount});
  }

  // No event tells what will become of these. So, oldest first, they share out the roles that the
  // site has in every other view: a workspace, then gradients, then what a backward() is using.
  static TensorRole role_of_live(Site& site, uint64_t bytes) {
    if (!site.sample->is_backward()) return site.sample->role;
    Roles shares;
    for (const Part& part : parts_of(*site.sample, Moment::kNow)) shares[part.role] += part.bytes;
    for (const TensorRole role :
         {TensorRole::kOther, TensorRole::kGradients, TensorRole::kActivations}) {
      if (site.given[role] + bytes / 2 >= shares[role]) continue;
      site.given[role] += bytes;
      return role;
    }
    return site.sample->role;
  }

  const Sample no_sample_{};
  Site lost_site_{&no_sample_};
  std::map<Ref, Site> sites_;
  std::unordered_map<uint64_t, Made> live_;
  size_t after_backward_ = 0;
  bool may_be_in_first_backward_ = true;
  std::vector<size_t> doubtful_;  // the frees meanwhile
  uint64_t latest_ns_ = 0;
  Timeline timeline_;
};

// The clock ticks more slowly than tensors are made, so those of one tick are spread over it.
void spread_in_time(std::span<TensorEvent> events) {
  constexpr uint64_t kLongestTickNs = 4'000'000;
  while (!events.empty()) {
    const uint64_t start = events[0].time_ns;
    const auto next = std::ranges::upper_bound(events, start, {}, &TensorEvent::time_ns);
    const auto count = static_cast<size_t>(next - events.begin());
    const uint64_t tick =
        next != events.end() ? std::min(next->time_ns - start, kLongestTickNs) : kLongestTickNs / 4;
    for (size_t at = 0; at < count; ++at) events[at].time_ns += tick * at / count;
    events = events.subspan(count);
  }
}

}  // namespace

Timeline timeline_of(const Profile& profile) {
  const std::optional<Tensors>& tensors = profile.ledger().tensors;
  if (!tensors || !tensors->events) return {};
  Replay replay(profile, *tensors);
  uint64_t number = tensors->events->first;
  for (const ledger::Event& event : tensors->events->all) replay.take(number++, event);
  Timeline timeline = replay.finish();
  timeline.earlier_events = tensors->events->first;
  spread_in_time(timeline.events);
  return timeline;
}

std::vector<RoleLevel> levels_of(const Timeline& timeline, uint8_t gpu, size_t most) {
  RoleLevel level;
  std::vector<const TensorEvent*> changes;
  for (const TensorEvent& event : timeline.events) {
    if (event.gpu != gpu || event.kind == EventKind::kRefused) continue;
    changes.push_back(&event);
    if (event.kind == EventKind::kFreed && event.has_no_pair)
      level.roles[event.role] += event.bytes;
  }
  if (changes.empty()) return {};
  for (const Lasting& lasting : timeline.lasting)
    level.roles[lasting.role] += lasting.gpu == gpu ? lasting.amount.bytes : 0;
  level.time_ns = changes[0]->time_ns;
  std::vector<RoleLevel> levels{level};
  const size_t each = changes.size() / most + 1;
  for (size_t at = 0; at < changes.size(); ++at) {
    const TensorEvent& event = *changes[at];
    uint64_t& bytes = level.roles[event.role];
    bytes = event.kind == EventKind::kMade ? bytes + event.bytes : gain(event.bytes, bytes);
    level.time_ns = event.time_ns;
    if (at % each == 0 || at + 1 == changes.size()) {
      levels.push_back(level);
    } else if (level.roles.total() > levels.back().roles.total()) {
      levels.back() = level;
    }
  }
  return levels;
}

}  // namespace cudaclean
