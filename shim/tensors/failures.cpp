// The tensor file's record of running out of memory.
#include <algorithm>

#include "tensors/tables.h"

namespace cudaclean::tensors {
namespace {

template <size_t kSize>
void store_text(char (&field)[kSize], std::string_view text) {
  field[text.copy(field, kSize - 1)] = '\0';
}

}  // namespace

Failure Tables::look_at_failure(const ledger::OutOfMemory& oom) {
  Failure failure{oom};
  {
    const ledger::Writer::Change change(writer_, kRoom);
    ring_.add(ledger::Event::Kind::kRefused, oom.gpu, oom.free_bytes, oom.asked_bytes,
              oom.by_pool != 0 ? oom.stack : 0, oom.time_ns);
    const bool has_failed = latest_failed_.step != 0;
    // Otherwise the step got over it, as cuDNN does by trying a smaller workspace.
    if (clock_.step() > latest_failed_.step ||
        clock_.latest_outside_models() > latest_failed_.serial ||
        (pools().clock == latest_failed_.until && oom.stack != latest_failed_.stack))
      given_up_ = latest_failed_;
    latest_failed_ = {clock_.step(), clock_.serial(),
                      std::max(clock_.tensors_before_step(), backward_ended_), pools().clock,
                      oom.stack};
    failure.oom.clock = pools().clock;
    failure.oom.step = clock_.step();
    failure.oom.serial = clock_.serial();
    failure.oom.in_backward = pools().in_backward != 0 ? 1 : 0;
    failure.oom.peak_before_step = has_failed ? 0 : clock_.peak_before_step();
    failure.oom.tensor_bytes = writer_.header().gpus[oom.gpu].live_bytes;
    if (oom.by_pool == 0) failure.oom.reserved_bytes = pools().reserved_bytes[oom.gpu];
    for (const auto& [address, tensor] : live_.slots()) {
      if (address == 0) continue;
      Failure::Held& held = failure.sites[tensor.site];
      held.all = held.all + ledger::Amount{tensor.bytes, 1};
      if (tensor.born > given_up_.after && tensor.born <= given_up_.until)
        held.from_failed_step = held.from_failed_step + ledger::Amount{tensor.bytes, 1};
      if (tensor.gpu == oom.gpu) failure.blocks.emplace_back(address, address + tensor.bytes);
    }
  }
  std::ranges::sort(failure.blocks);
  return failure;
}

void Tables::note_failure(const Failure& failure) {
  const ledger::Writer::Change change(writer_, kRoom);
  if (oom_ == 0) oom_ = writer_.append(ledger::OutOfMemory{});
  if (oom_ == 0) return;
  for (const auto& [key, ref] : sites_) {
    if (ref == 0) continue;
    const auto found = failure.sites.find(ref);
    const Failure::Held held = found != failure.sites.end() ? found->second : Failure::Held();
    site_at(ref).at_oom = held.all;
    site_at(ref).from_failed_step = held.from_failed_step;
  }
  auto& stored = writer_.at<ledger::OutOfMemory>(oom_);
  ledger::OutOfMemory oom = failure.oom;
  oom.head = stored.head;
  // A retry is not explained again, and finds the same neighbours.
  if (stored.gpu == oom.gpu && stored.free_bytes == oom.free_bytes) {
    std::ranges::copy(stored.others, oom.others);
    std::ranges::copy(stored.largest_other, oom.largest_other);
    std::ranges::copy(stored.own_workers, oom.own_workers);
    oom.own_workers_bytes = stored.own_workers_bytes;
  }
  const uint64_t time_ns = std::exchange(oom.time_ns, 0);
  ledger::publish(stored.time_ns, uint64_t{0});
  stored = oom;
  ledger::publish(stored.time_ns, time_ns);
}

void Tables::note_other_holders(const OtherHolders& others) {
  const ledger::Writer::Change change(writer_, kRoom);
  if (oom_ == 0) return;
  auto& oom = writer_.at<ledger::OutOfMemory>(oom_);
  store_text(oom.others, others.text);
  store_text(oom.largest_other, others.largest);
  store_text(oom.own_workers, others.own_workers);
  oom.own_workers_bytes = others.own_workers_bytes;
}

}  // namespace cudaclean::tensors
