#include "memory/growth.h"

#include <algorithm>

#include "memory/harness.h"
#include "memory/keepers.h"
#include "memory/loops.h"

namespace cudaclean {
namespace {

using Doubt = Growth::Doubt;
using Of = Growth::Of;
using ledger::Rise;
using Site = ledger::TensorSite;

// Every constant of the rule.
constexpr uint64_t kFew = 3;      // rises that make a habit
constexpr uint64_t kMany = 8;     // rises, or tensors
constexpr double kMost = 0.75;    // of the steps, or of the tensors made
constexpr double kHalf = 0.5;     // of what it gained
constexpr double kSome = 0.25;    // of the steps
constexpr double kLittle = 0.1;   // of the peak, or of a stretch of work
constexpr double kOverdue = 2;    // times its longest wait for a rise
constexpr double kSlow = 1 / 3.;  // of its pace, in that last part of its loop

double ratio(uint64_t part, uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<uint64_t>(whole, 1));
}

// The latest run of rises that the floor has not given back, with no pause that is most of it.
struct Rising {
  uint64_t Amount::*measure;
  std::vector<Rise> points;  // each `number` counts only these rises
  uint64_t widest_pause = 0;
  uint64_t given_back = 0;  // the deepest fall before it

  Rising(std::vector<Rise> all, uint64_t Amount::*by, uint64_t after_ns) : measure(by) {
    for (size_t at = all.size(); at-- > 1;) all[at - 1].low = least(all[at - 1].low, all[at].low);
    for (Rise before; Rise point : all) {
      // A point stands for all the rises since the one before.
      const uint64_t kept = gain(before.low.*by, point.low.*by);
      const uint64_t since = std::max<uint64_t>(gain(before.number, point.number), 1);
      before = point;
      if (kept > 0 && point.time_ns >= after_ns) {
        point.number = (points.empty() ? 0 : last().number) + std::min(since, kept);
        points.push_back(point);
      } else if (points.empty()) {
        given_back = std::max(given_back, gain(point.low.*by, point.floor.*by));
      }
    }
    for (; !points.empty(); points.erase(points.begin())) {
      widest_pause = 0;
      for (size_t at = 1; at < points.size(); ++at)
        widest_pause = std::max(widest_pause, points[at].step - points[at - 1].step);
      if (points.size() <= kFew || is_steady()) break;
    }
  }

  const Rise& first() const { return points.front(); }
  const Rise& last() const { return points.back(); }
  uint64_t rises() const { return points.empty() ? 0 : last().number - first().number + 1; }
  uint64_t steps() const { return last().step - first().step; }
  uint64_t gained() const { return gain(first().floor.*measure, last().floor.*measure); }
  uint64_t bytes() const { return gain(first().floor.bytes, last().floor.bytes); }
  bool is_steady() const { return ratio(widest_pause, steps()) <= kMost; }
  bool is_held_by(Amount amount) const {
    return ratio(amount.*measure, rises() > 1 ? gained() : last().floor.*measure) >= kHalf;
  }

  // Rises between two points were merged away, and are taken to have been even.
  bool has_slowed_by(uint64_t end) const {
    const double from = static_cast<double>(end) - kSlow * static_cast<double>(end - first().step);
    double late = 0;
    for (size_t at = 1; at < points.size(); ++at) {
      const double inside = (static_cast<double>(points[at].step) - from) /
                            static_cast<double>(points[at].step - points[at - 1].step);
      late += std::clamp(inside, 0., 1.) *
              ratio(gain(points[at - 1].floor.*measure, points[at].floor.*measure), gained());
    }
    return late < kSlow * kSlow;
  }
};

bool is_large(const Ledger& ledger, const Sample& sample, uint64_t bytes) {
  const bool of_tensors = sample.is_tensor() && ledger.tensors;
  return ratio(bytes, (of_tensors ? ledger.tensors->total : ledger.total()).peak_bytes) >= kLittle;
}

Growth growth_of(const Sample& sample, const Rising& rising) {
  const Rise& first = rising.first();
  const Rise& last = rising.last();
  const uint64_t lasted_ns = gain(first.time_ns, last.time_ns);
  return {.of = sample.holds_tensors               ? Of::kReserve
                : rising.measure == &Amount::bytes ? Of::kSize
                                                   : Of::kNumber,
          .of_tensors = sample.is_tensor(),
          .gpu = sample.gpu,
          .pool = sample.pool,
          .bytes_per_step = rising.rises() > 1 ? ratio(rising.bytes(), last.run - first.run)
                                               : ratio(last.floor.bytes, last.run - 1),
          .bytes_per_second = lasted_ns > 0 ? 1e9 * ratio(rising.bytes(), lasted_ns) : 0,
          .quiet_ns = last.time_ns + lasted_ns};
}

// Each function gives a doubt, which is kNone where the line fails, or nothing where it passes.
class Rule {
 public:
  Rule(const Profile& profile, const GrowthOptions& options)
      : profile_(profile), ledger_(profile.ledger()), options_(options), loops_(profile) {
    uint64_t first_ns = UINT64_MAX;
    for (const auto& [ref, site] : ledger_.sites) first_ns = std::min(first_ns, site.first_ns);
    if (options.warm_up) {
      after_ns_ = (ledger_.sites.empty() ? ledger_.header.created_ns : first_ns) +
                  static_cast<uint64_t>(options.warm_up->count());
    }
    for (const Sample& sample : profile.samples()) {
      steps_ = ran_out() ? options.until->step : std::max(steps_, sample.floor.step);
      serial_ = ran_out() ? options.until->serial : std::max(serial_, sample.floor.serial);
    }
    uint64_t in_bursts = 0;
    uint64_t work = 0;  // a model that was loaded before is none
    for (const Sample& sample : profile.samples()) {
      const uint64_t kept = sample.is_tensor() ? burst_of(sample) : 0;
      in_bursts += kept;
      (kept > 0 || !sample.has(Site::kLoads) ? work : loaded_) += sample.made;
    }
    did_little_else_ = ratio(in_bursts, work) >= kMost;
  }

  std::optional<Climb> judge(const Sample& sample) const {
    if (sample.is_in(ledger::Account::kImported)) return {};
    std::optional<Climb> climb = climb_of(sample);
    if (const auto doubt = judge_burst(sample); doubt && (!climb || doubt == Doubt::kNone)) {
      climb = {&sample,
               ran_out() ? sample.at_oom : sample.floor.after,
               {Of::kNumber, sample.is_tensor(), *doubt, sample.gpu, sample.pool}};
    }
    if (!climb || sample.is_tensor() || ran_out()) return climb;
    // A library connects, or takes a workspace, when each thing is first used.
    const bool is_librarys = sample.own == nullptr || sample.own->whose == Whose::kInstalled ||
                             sample.pool == &row_of(Framework::kNvidia);
    if (is_librarys && (climb->growth.doubt != Doubt::kNone || climb->rises < kMany)) return {};
    if (profile_.unseen_pools().contains(sample.pool)) climb->growth.doubt = Doubt::kUnseenPool;
    return climb;
  }

 private:
  bool ran_out() const { return options_.until != nullptr; }
  Amount at_end(const Sample& sample) const { return ran_out() ? sample.at_oom : sample.at_end; }

  std::optional<Climb> climb_of(const Sample& sample) const {
    if (sample.floor.rises == 0) return {};
    const ledger::Rises all = ledger_.rises_of(sample.floor);
    std::vector<Rise> points(all.points, all.points + all.count);
    std::erase_if(points, [&](const Rise& point) { return point.step > steps_; });
    const Rising by_number(points, &Amount::count, after_ns_);
    const Rising by_size(points, &Amount::bytes, after_ns_);
    const Rising& rising =
        by_number.rises() < kFew && by_size.rises() >= kFew ? by_size : by_number;
    if (rising.rises() == 0) return {};
    const bool is_held = rising.is_held_by(at_end(sample));
    Climb climb{&sample, is_held ? at_end(sample) : sample.high, growth_of(sample, rising),
                rising.rises()};
    if (!ran_out() && rising.is_held_by(sample.unfreed())) climb.kept = sample.unfreed();
    const std::optional<Doubt> doubt = judge_rises(sample, rising, all, climb.growth.of);
    if (!doubt || (ran_out() && !is_held)) return {};
    climb.growth.doubt = *doubt;
    return climb;
  }

  Loop loop_of(const Sample& sample, const Rise& last) const {
    Loop loop = loops_.around(sample);
    loop.last_step = std::clamp(loop.last_step, last.step, steps_);
    // Steps that only late work begins are those of an inner loop, such as one over parameters.
    if (ratio(gain(loop.first_step, last.batch_since), gain(loop.first_step, loop.last_step)) >
        kHalf) {
      loop.first_step = last.batch_since;
      loop.trains = false;
    }
    return loop;
  }

  // For how long it has not risen, in times its longest wait before. The shim measures those waits
  // between rises of both kinds.
  double wait_of(const Sample& sample, const Rising& rising, const ledger::Rises& all,
                 const Loop& loop) const {
    const Rise& latest = all.points[all.count - 1];
    const uint64_t idle_runs = sample.floor.step > steps_ ? 0 : gain(latest.run, sample.floor.runs);
    return std::max(
        {ratio(gain(latest.step, loop.last_step), all.longest_steps),
         ratio(idle_runs + 1, all.longest_runs),
         rising.rises() > 1 ? ratio(loop.last_step - rising.last().step, rising.widest_pause) : 0});
  }

  std::optional<Doubt> judge_rises(const Sample& sample, const Rising& rising,
                                   const ledger::Rises& all, Of of) const {
    const Rise& last = rising.last();
    const Loop loop = loop_of(sample, last);
    const uint64_t quiet = loop.last_step - last.step;
    const double waited = wait_of(sample, rising, all, loop);
    if (waited > kOverdue && ratio(quiet, rising.steps()) >= kLittle) return {};  // it is full

    const bool gained_much = is_large(ledger_, sample, rising.bytes());
    const bool tensors_are_flat =
        ratio(gain(rising.first().tensor_peak_bytes, last.tensor_peak_bytes), rising.bytes()) <
        kLittle;
    if (of == Of::kReserve && !(gained_much && tensors_are_flat && rising.rises() >= kFew))
      return {};
    if (rising.rises() < kFew || !rising.is_steady()) {
      // One rise is a variable that lasts into the next step, unless that step kept as much again.
      const bool again =
          ratio(gain(last.floor.count, at_end(sample).count), last.floor.count) >= kHalf;
      return waited <= 1 && (rising.rises() > 1 || again) ? std::optional(Doubt::kFewSteps)
                                                          : std::nullopt;
    }
    if (ratio(rising.given_back, rising.gained()) >= kHalf) return Doubt::kFreedBefore;
    if (waited > 1 || rising.has_slowed_by(loop.last_step)) return Doubt::kSlowing;
    const bool is_inference =
        !ran_out() && sample.has(Site::kInModel) && !sample.has(Site::kRecordsGradients);
    if (of == Of::kSize &&
        (!gained_much || is_inference || last.batch_bytes > rising.first().batch_bytes))
      return Doubt::kSize;
    if (options_.warm_up) return Doubt::kNone;
    const bool began_late = ratio(rising.steps(), gain(loop.first_step, loop.last_step)) < kSome;
    if (rising.rises() < kMany && (of != Of::kNumber || began_late)) return Doubt::kFewSteps;
    return judge_loop(sample, loop, rising.is_held_by(at_end(sample)));
  }

  // It rose for as long as its loop ran. That loop may be the job, or only one phase of it.
  std::optional<Doubt> judge_loop(const Sample& sample, const Loop& loop, bool is_held) const {
    const double share = ratio(gain(loop.first_step, loop.last_step) + 1, steps_);
    const bool keeps_graphs = sample.has(Site::kInModel) && sample.has(Site::kRecordsGradients);
    if (keeps_graphs && !loop.is_whole) return Doubt::kOnePass;
    if (share >= (loop.trains ? kSome : kMost) || (keeps_graphs && is_held)) return Doubt::kNone;
    if (ran_out() && loop.last_step + 1 >= steps_) return Doubt::kNone;
    return is_held || share >= kSome ? std::optional(Doubt::kOnePhase) : std::nullopt;
  }

  // A loop that frees nothing ends no step. How many it kept, if that is the last that the job did.
  uint64_t burst_of(const Sample& sample) const {
    const ledger::Floor& floor = sample.floor;
    const uint64_t kept = gain(floor.latest.count, floor.after.count);
    const bool is_one_call = sample.is_backward() || sample.has(Site::kInOptimizer) ||
                             sample.holds_tensors ||
                             (sample.has(Site::kInModel) && sample.has(Site::kNested));
    const bool is_news = floor.runs == 1 || (floor.runs <= kFew && floor.latest.count > 0);
    const bool is_last =
        floor.step == steps_ && ratio(gain(floor.serial, serial_), serial_) < kLittle;
    return kept >= kMany && is_last && is_news && !is_one_call && floor.time_ns >= after_ns_ ? kept
                                                                                             : 0;
  }

  std::optional<Doubt> judge_burst(const Sample& sample) const {
    if (burst_of(sample) == 0) return {};
    // One or two for each of a model's tensors may be their state.
    const bool is_the_job =
        sample.is_tensor() && did_little_else_ && ratio(loaded_, burst_of(sample)) < kHalf;
    if (!sample.has(Site::kLoads)) return is_the_job || ran_out() ? Doubt::kNone : Doubt::kBurst;
    const bool are_many_models = !sample.has(Site::kNested) && sample.live.count >= kMany;
    return is_the_job && are_many_models ? Doubt::kNone : Doubt::kBurst;
  }

  const Profile& profile_;
  const Ledger& ledger_;
  const GrowthOptions& options_;
  Loops loops_;
  uint64_t after_ns_ = 0;
  uint64_t steps_ = 0;
  uint64_t serial_ = 0;
  uint64_t loaded_ = 0;
  bool did_little_else_ = false;
};

// With no Python, the pool's largest segments give the nearest thing to a line.
Ref stack_to_show(const Profile& profile, const Sample& sample) {
  if (sample.stack != 0) return sample.stack;
  const std::vector<Line> lines = profile.lines([&](const Sample& other) {
    return other.holds_tensors && other.gpu == sample.gpu ? other.high : Amount{};
  });
  return lines.empty() ? 0 : lines.front().largest().stack;
}

}  // namespace

std::vector<Climb> find_climbs(const Profile& profile, const GrowthOptions& options) {
  const Rule rule(profile, options);
  std::vector<Climb> climbs;
  for (const Sample& sample : profile.samples()) {
    if (const std::optional<Climb> climb = rule.judge(sample)) climbs.push_back(*climb);
  }
  // A reserve that follows tensors is no news.
  if (std::ranges::any_of(climbs, [](const Climb& one) {
        return one.growth.of_tensors && one.growth.doubt == Doubt::kNone;
      }))
    std::erase_if(climbs, [](const Climb& one) { return one.growth.of == Of::kReserve; });
  return climbs;
}

std::vector<Finding> growth_findings(const Profile& profile, std::span<const Climb> climbs) {
  const Ledger& ledger = profile.ledger();
  std::map<const Sample*, const Climb*> by_sample;
  for (const Climb& climb : climbs) by_sample[climb.sample] = &climb;
  std::vector<Line> lines = profile.lines([&](const Sample& sample) {
    return by_sample.contains(&sample) ? by_sample[&sample]->kept : Amount{};
  });
  std::stable_partition(lines.begin(), lines.end(), [](const Line& line) {
    return std::ranges::any_of(line.samples, [](const Sample* sample) {
      return !sample->is_backward() && !sample->has(Site::kInOptimizer);
    });
  });
  std::vector<Finding> findings;
  for (const Line& line : lines) {
    // The line is as sure as the surest of its samples.
    const Climb& chief =
        *by_sample[*std::ranges::max_element(line.samples, {}, [&](const Sample* sample) {
          return by_sample[sample]->growth.doubt == Doubt::kNone;
        })];
    Growth growth = chief.growth;
    growth.bytes_per_step = growth.bytes_per_second = 0;
    bool is_habit = false;
    for (const Sample* sample : line.samples) {
      const Climb& climb = *by_sample[sample];
      growth.bytes_per_step += climb.growth.bytes_per_step;
      growth.bytes_per_second += climb.growth.bytes_per_second;
      if (climb.growth.of != Of::kSize)
        is_habit |= climb.rises >= kFew || line.amount.count >= kMany;
    }
    if (growth.doubt != Doubt::kNone && !is_habit &&
        !is_large(ledger, *chief.sample, line.amount.bytes))
      continue;
    const Ref stack = stack_to_show(profile, *chief.sample);
    growth.is_pinned = chief.sample->is_in(ledger::Account::kHost);
    growth.role = chief.sample->role;
    growth.is_on_a_thread = passes_through(ledger, stack, "/threading.py", "_bootstrap");
    growth.harness = harness_of(ledger, stack);
    findings.push_back(
        {growth, ledger.pid, &ledger, stack, line.amount, {}, keepers_of(profile, line)});
  }
  return findings;
}

}  // namespace cudaclean
