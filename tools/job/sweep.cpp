#include "job/sweep.h"

#include <algorithm>

#include "diagnose/condition.h"
#include "diagnose/job_members.h"
#include "diagnose/protection.h"

namespace cudaclean {
namespace {

// A process that was left may start new holders as fast as they are ended.
constexpr int kMostRounds = 10;

template <class Test>
bool any_of_job(Test test) {
  std::vector<Problem> problems;
  const Tasks tasks = scan_tasks(DevicePaths(device_folder()), problems);
  return std::ranges::any_of(descendants_of(tasks, getpid()),
                             [&](int pid) { return test(tasks.at(pid)); });
}

bool may_keep_memory(const Task& task) { return task.has_cudas_files() && !shared_service(task); }

// NVML tells MPS clients apart, and whether forks have really let go. It can hang, so it is asked
// only if there is one of these.
bool needs_nvml(const Task& task) {
  return may_keep_memory(task) || (task.has_shim && task.stat.forked_without_exec());
}

Survivor describe(const Snapshot& snapshot, const Task& task, int command) {
  constexpr size_t kMostLetters = 100;
  return {.pid = task.stat.pid,
          .command = task.command.size() > kMostLetters
                         ? task.command.substr(0, kMostLetters) + "..."
                         : task.command,
          .is_command = task.stat.pid == command,
          .held_gpu = keeps_memory(snapshot, task),
          .outcome = std::nullopt,
          .protection = protection_of(snapshot, task).value_or("")};
}

class Sweep {
 public:
  explicit Sweep(const SweepRequest& request) : request_(request) {}

  // False if there was nothing to end.
  bool round(Snapshot snapshot) {
    left_.clear();
    for (const int pid : descendants_of(snapshot.tasks, getpid())) {
      if (withstood(pid)) continue;
      add_details(snapshot.tasks.at(pid));
      left_.push_back(describe(snapshot, snapshot.tasks.at(pid), request_.command));
    }
    // The rest of the group comes later: a trainer that is saving may print to its `tee`.
    std::vector<Survivor> targets =
        take([](const Survivor& survivor) { return survivor.held_gpu || survivor.is_command; });
    if (!std::exchange(is_first_, false) || targets.empty()) {
      std::ranges::move(take([&](const Survivor& survivor) {
                          return goes_with_the_group(snapshot.tasks.at(survivor.pid));
                        }),
                        std::back_inserter(targets));
    }
    std::vector<Victim> victims;
    victims.reserve(targets.size());
    for (const Survivor& target : targets) victims.push_back({&snapshot.tasks.at(target.pid)});
    const std::vector<Outcome> outcomes = end_processes(snapshot, victims, request_.options);
    for (size_t index = 0; index < targets.size(); ++index) {
      targets[index].outcome = outcomes[index];
      if (outcomes[index] != Outcome::kWasGone) signalled_.push_back(targets[index]);
    }
    return !targets.empty();
  }

  std::vector<Survivor> survivors() const {
    std::vector<Survivor> all = signalled_;
    all.insert(all.end(), left_.begin(), left_.end());
    return all;
  }

 private:
  // Moves those that are picked, and may be signalled, out of the ones that are left.
  std::vector<Survivor> take(const auto& is_picked) {
    const auto picked = std::ranges::stable_partition(left_, [&](const Survivor& survivor) {
      return !survivor.protection.empty() || !is_picked(survivor);
    });
    std::vector<Survivor> taken(picked.begin(), picked.end());
    left_.erase(picked.begin(), picked.end());
    return taken;
  }

  // A fork that holds no memory gets no signal. But a subshell would start its next command.
  bool goes_with_the_group(const Task& task) const {
    return task.stat.group == request_.group && request_.group != 0 &&
           (!task.stat.forked_without_exec() || task.program == Program::kShell);
  }

  bool withstood(int pid) const {
    return std::ranges::any_of(signalled_, [pid](const Survivor& survivor) {
      return survivor.pid == pid && !survivor.ended();
    });
  }

  const SweepRequest& request_;
  bool is_first_ = true;
  std::vector<Survivor> signalled_;
  std::vector<Survivor> left_;
};

}  // namespace

bool has_holder() { return any_of_job(may_keep_memory); }

std::vector<Survivor> sweep_job(const SweepRequest& request) {
  Sweep sweep(request);
  for (int round = 0; round < kMostRounds; ++round) {
    if (!sweep.round(observe({.job = request.tag, .ask_nvml = any_of_job(needs_nvml)}))) break;
  }
  return sweep.survivors();
}

}  // namespace cudaclean
