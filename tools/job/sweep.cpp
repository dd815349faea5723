#include "job/sweep.h"

#include <algorithm>

#include "diagnose/job_members.h"
#include "diagnose/protection.h"

namespace cudaclean {
namespace {

// A process that was left may start new holders as fast as they are ended.
constexpr int kMostRounds = 10;

template <class Test>
bool any_holder(Test test) {
  std::vector<Problem> problems;
  const Tasks tasks = scan_tasks(DevicePaths(device_folder()), problems);
  return std::ranges::any_of(descendants_of(tasks, getpid()), [&](int pid) {
    return holds_gpu(tasks.at(pid)) && test(tasks.at(pid));
  });
}

Survivor describe(const Snapshot& snapshot, const Task& task, int command) {
  constexpr size_t kMostLetters = 100;
  return {.pid = task.stat.pid,
          .command = task.command.size() > kMostLetters
                         ? task.command.substr(0, kMostLetters) + "..."
                         : task.command,
          .is_command = task.stat.pid == command,
          .held_gpu = holds_gpu(task),
          .outcome = std::nullopt,
          .protection = protection_of(snapshot, task).value_or("")};
}

class Sweep {
 public:
  Sweep(int command, std::chrono::nanoseconds grace) : command_(command), grace_(grace) {}

  // False if there was nothing to end.
  bool round(Snapshot snapshot) {
    std::vector<Victim> victims;
    std::vector<Survivor> targets;
    left_.clear();
    const Task* command = snapshot.task(command_);
    for (const int pid : descendants_of(snapshot.tasks, getpid())) {
      if (withstood(pid)) continue;
      Task& task = snapshot.tasks.at(pid);
      add_details(task);
      auto victim = Victim::of(snapshot, task);
      if (!victim) continue;
      Survivor survivor = describe(snapshot, task, command_);
      const bool goes = survivor.protection.empty() && goes_with_the_job(task, command);
      if (goes) victims.push_back(std::move(*victim));
      (goes ? targets : left_).push_back(std::move(survivor));
    }
    const std::vector<Outcome> outcomes = end_processes(victims, grace_);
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
  bool withstood(int pid) const {
    return std::ranges::any_of(signalled_, [pid](const Survivor& survivor) {
      return survivor.pid == pid && !survivor.ended();
    });
  }

  int command_;
  std::chrono::nanoseconds grace_;
  std::vector<Survivor> signalled_;
  std::vector<Survivor> left_;
};

}  // namespace

bool has_holder_in_group(int group) {
  return any_holder([group](const Task& task) { return task.stat.group == group; });
}

bool has_holder() {
  return any_holder([](const Task& task) { return !shared_service(task); });
}

std::vector<Patience> patience_with_job(std::chrono::nanoseconds grace) {
  std::vector<Patience> all;
  std::vector<Problem> problems;
  for (const int pid : descendants_of(scan_tasks(DevicePaths(device_folder()), problems), getpid()))
    all.emplace_back(pid, Patience::Heed::kAnything, grace);
  return all;
}

std::vector<Survivor> sweep_job(int command, const std::string& tag,
                                std::chrono::nanoseconds grace) {
  Sweep sweep(command, grace);
  for (int round = 0; round < kMostRounds; ++round) {
    // NVML tells MPS clients apart. It can hang, so it is asked only if there is one to tell.
    if (!sweep.round(observe({.job = tag, .ask_nvml = has_holder()}))) break;
  }
  return sweep.survivors();
}

}  // namespace cudaclean
