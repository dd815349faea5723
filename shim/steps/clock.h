// The one clock of a process: a step ends when a piece of work is done again.
// docs/internals/growth.md gives the rule in words.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "stacks/python.h"

namespace cudaclean::steps {

// One call path, down to the instruction, and when it last allocated.
struct Work {
  stacks::ModelFrames frames;
  bool opens_pass = false;  // it was the first work of a pass through a model
  uint64_t first_step = 0;
  uint64_t step = 0;
  uint64_t serial = 0;
  uint64_t progress = 0;
  uint64_t first_modules = 0;  // whose `forward` it first ran in, in that step
  uint64_t tensors = 0;
};

// Tensors and the driver's allocations are noted under two different locks. Where they race, a
// step ends one allocation sooner or later, which is not worth a locked instruction.
class Counter {
 public:
  operator uint64_t() const { return value_.load(std::memory_order_relaxed); }  // NOLINT
  void set(uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  void raise() { set(*this + 1); }

 private:
  std::atomic<uint64_t> value_{0};
};

class Clock {
 public:
  Clock() { step_.set(1); }

  uint64_t step() const { return step_; }
  uint64_t serial() const { return serial_; }  // allocations of any kind so far
  uint64_t tensors() const { return tensors_; }
  uint64_t batch_bytes() const { return batch_bytes_; }
  uint64_t batch_since() const { return batch_since_; }
  uint64_t tensor_peak_bytes() const { return tensor_peak_bytes_; }
  // When this step began: the tensors made by then, and their peak.
  uint64_t tensors_before_step() const { return tensors_before_step_; }
  uint64_t peak_before_step() const { return peak_before_step_; }
  // Under the tensor file's lock: the serial of the latest tensor outside any model.
  uint64_t latest_outside_models() const { return latest_outside_models_; }

  void note_free() { progress_.raise(); }
  // A call such as backward() is one piece of work, however many tensors it makes.
  void note_call() { call_is_new_.set(1); }

  // `modules` tells one layer from the next; see stacks::hash_modules().
  void note_tensor(Work& work, uint64_t modules, bool in_call, uint64_t bytes, uint64_t peak) {
    const bool is_work = !in_call || call_is_new_ != 0;
    if (in_call) call_is_new_.set(0);
    const size_t depth = in_call ? 0 : std::min<size_t>(work.frames.depth, kDepths - 1);
    const bool is_first_use = work.step != step_;
    const bool ends_step = is_work && !is_first_use && is_done_again(work, modules, depth);
    if (is_first_use) work.opens_pass = latest_outside_models_ == latest_tensor_;
    if (is_first_use) work.first_modules = modules;
    if (depth > 0) progress_.raise();
    note(work, ends_step, bytes);
    latest_tensor_ = work.serial;
    if (depth == 0) latest_outside_models_ = work.serial;
    std::fill_n(latest_below_depth_.begin(), depth, work.serial);
    latest_modules_ = modules;
    tensors_.raise();
    tensor_peak_bytes_.set(peak);
  }

  // Where there are tensors, the driver's allocations follow from them, and end no step.
  void note_allocation(Work& work, uint64_t bytes) {
    note(work, work.step == step_ && work.progress != progress_ && work.tensors == tensors_, bytes);
    work.tensors = tensors_;
  }

 private:
  static constexpr size_t kDepths = 16;

  bool has_gone_deeper_since(const Work& work, size_t depth) const {
    return latest_below_depth_[depth] > work.serial;
  }

  // Layers share their call paths, and a loop over them repeats its own work between theirs.
  bool is_done_again(const Work& work, uint64_t modules, size_t depth) const {
    if (work.frames.loads > 0 || work.frames.optimizes)
      return depth == 0 && has_gone_deeper_since(work, 0);
    if (depth == 0) return work.progress != progress_;
    if (work.serial == latest_tensor_ && modules == latest_modules_) return false;  // one operator
    if (work.frames.with_self == 0) return work.opens_pass;
    return modules == work.first_modules && !has_gone_deeper_since(work, depth);
  }

  void note(Work& work, bool ends_step, uint64_t bytes) {
    if (ends_step) [[unlikely]] {
      step_.raise();
      batch_bytes_.set(bytes);
      batch_since_.set(work.first_step);
      tensors_before_step_.set(tensors_);
      peak_before_step_.set(tensor_peak_bytes_);
    }
    if (work.first_step == 0) [[unlikely]]
      work.first_step = step_;
    serial_.raise();
    work.step = step_;
    work.serial = serial_;
    work.progress = progress_;
  }

  Counter step_;
  Counter serial_;
  Counter progress_;  // frees, and work inside a model. Allocations with none between are a burst
  Counter tensors_;
  Counter batch_bytes_;  // these two are of the allocation that began this step
  Counter batch_since_;
  Counter tensor_peak_bytes_;
  Counter call_is_new_;
  Counter tensors_before_step_;
  Counter peak_before_step_;

  // These are under the tensor file's lock.
  uint64_t latest_tensor_ = 0;
  uint64_t latest_modules_ = 0;
  uint64_t latest_outside_models_ = 0;
  std::array<uint64_t, kDepths> latest_below_depth_{};  // of tensors that were deeper than that
};

}  // namespace cudaclean::steps
