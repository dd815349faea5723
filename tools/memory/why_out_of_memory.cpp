#include "memory/why_out_of_memory.h"

#include <algorithm>

#include "memory/growth.h"
#include "memory/harness.h"
#include "memory/keepers.h"
#include "memory/roles.h"
#include "memory/step_room.h"

namespace cudaclean {
namespace {

using ledger::OutOfMemory;
using Cause = RanOut::Cause;

// The room that the process had to work in.
struct GpuRoom {
  uint64_t capacity = 0;
  uint64_t free = 0;
  uint64_t others = 0;
  bool is_capped = false;  // something keeps it from the rest of the GPU
  bool by_setting = false;
};

GpuRoom room_of(const Ledger& ledger, const OutOfMemory& oom) {
  const uint64_t total = ledger.gpus[oom.gpu].total_bytes;
  const uint64_t own = std::max(oom.own_bytes, oom.reserved_bytes);
  const bool knows_free = oom.free_bytes != ledger::kUnknownBytes;
  const uint64_t free = knows_free ? oom.free_bytes : 0;
  const bool gpu_had_room = oom.asked_bytes != 0 && free >= oom.asked_bytes;
  const uint64_t under_limit = gain(oom.own_bytes, oom.limit_bytes);
  if (oom.limit_bytes != 0 && oom.asked_bytes != 0 && (!knows_free || under_limit < free))
    return {oom.limit_bytes, under_limit, 0, gpu_had_room, true};
  if (oom.by_pool != 0 && gpu_had_room && free > total / 10) return {own, 0, 0, true};
  const uint64_t context = context_allowance(ledger.gpus[oom.gpu]);
  const bool can_tell = knows_free || oom.asked_bytes == 0;
  return {total, free, can_tell ? gain(free + own + context, total) : 0};
}

// Memory that the work did not need.
struct Waste {
  Cause cause;
  Amount amount{};  // of the part that is named
  uint64_t bytes = 0;
  uint64_t least = 0;  // to be the cause
  Ref stack = 0;
  std::vector<KeptBy> kept_by{};
  std::vector<Finding> lines{};
};

class Inquiry {
 public:
  Inquiry(const Profile& profile, const OutOfMemory& oom)
      : profile_(profile),
        ledger_(profile.ledger()),
        oom_(oom),
        room_(room_of(ledger_, oom)),
        idle_(oom.tensor_bytes != 0 ? gain(oom.tensor_bytes, oom.reserved_bytes) : 0) {
    why_ = {room_.is_capped ? Cause::kLimit : Cause::kLargeStep,
            oom.gpu,
            room_.capacity,
            room_.by_setting,
            {oom.tensor_bytes != 0 ? oom.tensor_bytes : oom.own_bytes, 0},
            roles_at(profile, Moment::kFailure, oom.gpu),
            harness_of(ledger_, oom.stack)};
    for (const Sample& sample : profile.samples()) {
      if (sample.is_tensor() && sample.gpu == oom.gpu) why_.pool = sample.pool;
    }
    if (oom.by_pool != 0 && (why_.pool == nullptr || why_.pool == &row_of(Framework::kPyTorch)))
      why_.asked_for = role_of(ledger_, oom.stack, oom.flags);
  }

  Finding explain() {
    const Waste leak = leaked();
    const Waste left = leftover();
    if (why_.asked_for == TensorRole::kOptimizer) describe_optimizer();
    const auto [state, step] = needs();
    const uint64_t other = gain(leak.bytes + left.bytes, why_.roles[TensorRole::kOther]);
    const bool state_cannot_fit = state > step + other && state + other > usable();
    const bool step_is_nothing = state > usable() / 2 && step < usable() / 20;
    std::vector wastes{leak, of_others()};
    if (!state_cannot_fit) wastes.insert(wastes.end(), {left, unused()});
    const bool would_fit =
        leak.bytes + left.bytes + idle_ + room_.others + room_.free >= oom_.asked_bytes;
    std::erase_if(wastes, [&](const Waste& one) { return !would_fit || one.bytes <= one.least; });
    Finding finding{why_, ledger_.pid, &ledger_, oom_.stack, {oom_.asked_bytes, 0}};
    if (!wastes.empty()) {
      const Waste& chief = *std::ranges::max_element(wastes, {}, &Waste::bytes);
      why_.cause = chief.cause;
      why_.culprit = chief.amount;
      finding.kept_by = chief.kept_by;
      finding.lines = chief.lines;
      if (chief.stack != 0) finding.stack = chief.stack;
    } else if ((state_cannot_fit || step_is_nothing) && !room_.is_capped) {
      why_.cause = Cause::kModelState;
    } else {
      describe_step();
    }
    finding.what = why_;
    return finding;
  }

 private:
  uint64_t usable() const { return oom_.tensor_bytes + idle_ + room_.free; }

  uint64_t sum(const std::function<uint64_t(const Sample&)>& bytes_of) const {
    uint64_t bytes = 0;
    for (const Sample& sample : profile_.samples())
      bytes += sample.gpu == oom_.gpu ? bytes_of(sample) : 0;
    return bytes;
  }

  // A leak is measured against the room for work, which is little beside a large model.
  Waste leaked() {
    std::vector<Climb> climbs = find_climbs(profile_, {.until = &oom_});
    std::erase_if(climbs, [&](const Climb& climb) {
      return climb.sample->gpu != oom_.gpu || climb.sample->is_in(ledger::Account::kHost) ||
             climb.growth.doubt != Growth::Doubt::kNone;
    });
    std::vector<Finding> leaks = growth_findings(profile_, climbs);
    join_by_keeper(leaks);
    Waste waste{Cause::kLeak};
    for (const Finding& leak : leaks) {
      const auto& growth = std::get<Growth>(leak.what);
      if (growth.of == Growth::Of::kReserve) {
        if (growing_reserve_ == 0) growing_reserve_ = leak.stack;
        continue;
      }
      if (waste.bytes == 0) {
        waste = {Cause::kLeak, leak.amount, 0, 0, leak.stack, leak.kept_by, leak.lines};
        why_.growth = growth;
      }
      waste.bytes += leak.amount.bytes;
      // A tensor that is joined to itself needs its next copy, and leaves the earlier ones' gaps.
      if (growth.of == Growth::Of::kSize && leak.stack == oom_.stack)
        waste.bytes += oom_.asked_bytes + idle_;
    }
    std::set<const Sample*> growing;
    for (const Climb& climb : climbs) growing.insert(climb.sample);
    const uint64_t standing = sum([&](const Sample& sample) {
      const bool stands = sample.floor.runs <= 1 && sample.floor.step < oom_.step &&
                          !sample.holds_tensors && !sample.is_in(ledger::Account::kHost);
      return stands && !growing.contains(&sample) ? sample.at_oom.bytes : 0;
    });
    waste.least = gain(standing, room_.capacity) / 10;
    return waste;
  }

  Waste leftover() {
    const std::vector<Line> lines = profile_.lines([&](const Sample& sample) {
      if (sample.gpu != oom_.gpu) return Amount{};
      if (sample.is_from_file) return sample.at_oom;
      return sample.role == TensorRole::kActivations ? sample.from_failed_step : Amount{};
    });
    Waste waste{.cause = Cause::kLeftover, .least = room_.capacity / 20};
    if (lines.empty()) return waste;
    why_.left_by_failure = !lines[0].largest().is_from_file;
    Line all;
    for (const Line& line : lines) {
      waste.bytes += line.amount.bytes;
      if (line.largest().is_from_file == why_.left_by_failure) continue;
      all.amount = all.amount + line.amount;
      all.samples.insert(all.samples.end(), line.samples.begin(), line.samples.end());
    }
    if (waste.bytes + idle_ + room_.free < oom_.asked_bytes) waste.least = UINT64_MAX;
    waste.amount = all.amount;
    waste.stack = all.largest().stack;
    waste.kept_by = keepers_of(profile_, all);
    return waste;
  }

  Waste unused() {
    const PoolRow* pytorch = &row_of(Framework::kPyTorch);
    Waste waste{Cause::kFragmentation, {idle_, 0}, idle_, room_.capacity / 10};
    if (idle_ + room_.free < oom_.asked_bytes) waste.least = UINT64_MAX;
    // Other pools keep their empty segments in any case.
    const std::vector<Line> stranded = profile_.lines([&](const Sample& sample) {
      return sample.gpu == oom_.gpu && sample.holds_tensors && sample.pool == pytorch &&
                     oom_.by_pool != 0
                 ? Amount{sample.unused_at_oom, 0}
                 : Amount{};
    });
    uint64_t bytes = 0;
    for (const Line& line : stranded) bytes += line.amount.bytes;
    if (growing_reserve_ != 0 || 2 * bytes > idle_) {
      waste.cause = Cause::kStranded;
      waste.stack = stranded.empty() ? growing_reserve_ : stranded[0].largest().stack;
    }
    why_.setting_would_help =
        why_.pool != nullptr && why_.pool->against_fragments != nullptr &&
        std::ranges::none_of(profile_.samples(), [&](const Sample& sample) {
          return (sample.kind == ledger::Kind::kStreamOrdered && sample.holds_tensors) ||
                 (sample.kind == ledger::Kind::kVirtual && sample.pool == pytorch);
        });
    return waste;
  }

  Waste of_others() const {
    const bool are_ours = 2 * oom_.own_workers_bytes > room_.others;
    return {are_ours ? Cause::kOwnWorkers : Cause::kNeighbour,
            {are_ours ? oom_.own_workers_bytes : room_.others, 0},
            room_.others,
            room_.capacity / 10};
  }

  // Adam and its kin keep two values for each gradient.
  void describe_optimizer() {
    const auto is_in = [&](std::string_view file, std::string_view function) {
      return passes_through(ledger_, oom_.stack, file, function);
    };
    const uint64_t whole = 2 * why_.roles[TensorRole::kGradients];
    if (is_in("adam", "_init_group") && whole > why_.roles[TensorRole::kOptimizer])
      why_.whole_optimizer = whole;
    why_.optimizer_copies = is_in("/torch/optim/adam", "_multi_tensor_");
  }

  // What the model's state needs, with all that is still to come of it, and what the step has.
  struct Needs {
    uint64_t state = 0;
    uint64_t step = 0;
  };
  Needs needs() const {
    const Roles& roles = why_.roles;
    // What backward() needs only for a while is no larger than the activations that it works on.
    const bool asks_for_state =
        why_.asked_for == TensorRole::kWeights || why_.asked_for == TensorRole::kOptimizer ||
        (why_.asked_for == TensorRole::kGradients &&
         oom_.asked_bytes > sum([](const Sample& sample) {
           return sample.role == TensorRole::kActivations ? sample.high.bytes : 0;
         }));
    const uint64_t asked = asks_for_state ? oom_.asked_bytes : 0;
    return {
        roles.state() + std::max(asked, gain(roles[TensorRole::kOptimizer], why_.whole_optimizer)),
        roles[TensorRole::kActivations] + (oom_.asked_bytes - asked)};
  }

  void describe_step() {
    why_.step = step_room(profile_, oom_, usable());
    why_.trains =
        oom_.in_backward != 0 || (ledger_.tensors && ledger_.tensors->pools.backward_calls > 0);
    why_.may_only_infer = !why_.trains && why_.asked_for == TensorRole::kActivations &&
                          sum([](const Sample& sample) {
                            return sample.role == TensorRole::kActivations &&
                                   sample.has(ledger::TensorSite::kRecordsGradients);
                          }) > 0;
  }

  const Profile& profile_;
  const Ledger& ledger_;
  const OutOfMemory& oom_;
  const GpuRoom room_;
  const uint64_t idle_;  // the pool's unused reserve
  Ref growing_reserve_ = 0;
  RanOut why_;
};

}  // namespace

Finding explain(const Profile& profile, const OutOfMemory& oom) {
  return Inquiry(profile, oom).explain();
}

bool has_worked_on(const Ledger& ledger, const OutOfMemory& oom) {
  constexpr uint64_t kTidyingUp = 32;  // tensors that a handler may make on the way out
  if (oom.tensor_bytes != 0 && ledger.tensors)
    return gain(oom.clock, ledger.tensors->pools.clock) > kTidyingUp;
  // An exit strikes the allocations, and older ledgers have no floors.
  return (!ledger.allocations.empty() && ledger.allocations.back().time_ns > oom.time_ns) ||
         (ledger.ended_well() && std::ranges::any_of(ledger.sites, [&](const auto& site) {
            return site.second.floor.time_ns > oom.time_ns;
          }));
}

const OutOfMemory* open_oom(const Ledger& ledger) {
  return ledger.oom && !ledger.ended_well() && !has_worked_on(ledger, *ledger.oom) ? &*ledger.oom
                                                                                   : nullptr;
}

}  // namespace cudaclean
