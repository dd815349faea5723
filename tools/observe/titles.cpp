#include "observe/titles.h"

#include <climits>

#include "files.h"
#include "observe/frameworks.h"

namespace cudaclean {
namespace {

// A ledger has the arguments joined by spaces.
bool is_pools_command(const std::string& command) {
  for (const char* option : {"-c", "-m"}) {
    const size_t at = command.find(std::string(" ") + option + " ");
    if (at == std::string::npos) continue;
    std::string rest = command.substr(at + 4);
    if (option[1] == 'm') rest.resize(std::min(rest.size(), rest.find(' ')));
    const char* const words[] = {"python", option, rest.c_str(), nullptr};
    if (is_of_pool(program_of(words))) return true;
  }
  return false;
}

// An orphan's new parent is another program, or is in another session.
std::string command_of_living_launcher(Snapshot& snapshot, const Task& worker) {
  const Task* task = &worker;
  for (size_t depth = 0; depth < snapshot.tasks.size() && is_of_pool(task->program); ++depth) {
    const auto found = snapshot.tasks.find(task->stat.parent);
    if (found == snapshot.tasks.end()) return {};
    Task& parent = found->second;
    add_details(parent);
    const bool is_python =
        parent.runs_python || (parent.hidden && parent.command.find("python") != std::string::npos);
    if (!is_python || parent.uid != task->uid || parent.stat.session != task->stat.session)
      return {};
    task = &parent;
  }
  return is_of_pool(task->program) ? "" : task->command;
}

// The launcher's own ledger has its command. Failing that, the worker's stacks begin in the script.
std::string command_by_ledgers(const Snapshot& snapshot, const Process& worker) {
  const ledger::Launcher& launcher = worker.header.launcher;
  for (const Process& other : snapshot.processes) {
    const ledger::Identity& owner = other.header.owner;
    if (owner.pid == launcher.pid && owner.start_ticks == launcher.start_ticks &&
        other.file_owner == worker.file_owner && !is_pools_command(other.command()))
      return other.command();
  }
  for (const ledger::Context& context : worker.contexts) {
    const Stack stack = worker.python_stack(context.stack);
    const auto outermost = std::find_if(stack.rbegin(), stack.rend(), [](const Frame& frame) {
      return whose(frame) == Whose::kUser && !frame.file.starts_with('<');
    });
    if (outermost != stack.rend()) return outermost->file;
  }
  return {};
}

std::string title_for(const std::string& job) { return job.empty() ? "" : job + " [worker]"; }

// With no launcher and no ledger, only its folder still hints at the job.
std::string title_by_folder(const Task& worker) {
  char buffer[PATH_MAX];
  const std::string folder(read_link(ShortText("/proc/", worker.stat.pid, "/cwd").c_str(), buffer));
  return worker.name + (folder.empty() ? " [worker]" : " [worker in " + folder + "]");
}

}  // namespace

void add_titles(Snapshot& snapshot) {
  for (Process& process : snapshot.processes) {
    if (!is_pools_command(process.command())) continue;
    const Task* task =
        process.lives() && !process.foreign_pid ? snapshot.task(process.pid) : nullptr;
    const std::string living = task != nullptr ? command_of_living_launcher(snapshot, *task) : "";
    process.workers_title =
        title_for(living.empty() ? command_by_ledgers(snapshot, process) : living);
  }
  for (auto& [pid, task] : snapshot.tasks) {
    if (!is_of_pool(task.program)) continue;
    const Process* own = snapshot.ledger_of(task);
    task.title =
        own != nullptr ? own->workers_title : title_for(command_of_living_launcher(snapshot, task));
    if (task.title.empty()) task.title = title_by_folder(task);
  }
}

}  // namespace cudaclean
