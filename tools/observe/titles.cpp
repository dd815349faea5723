#include "observe/titles.h"

#include <climits>

#include "files.h"
#include "units.h"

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
std::string command_of_living_launcher(Snapshot& snapshot, const Process& worker) {
  const Process* process = &worker;
  for (size_t depth = 0; depth < snapshot.processes.size() && is_of_pool(process->program);
       ++depth) {
    const auto found = snapshot.processes.find(process->stat.parent);
    if (found == snapshot.processes.end()) return {};
    Process& parent = found->second;
    add_details(parent);
    const bool is_python =
        parent.runs_python || (parent.hidden && parent.command.find("python") != std::string::npos);
    if (!is_python || parent.uid != process->uid || parent.stat.session != process->stat.session)
      return {};
    process = &parent;
  }
  return is_of_pool(process->program) ? "" : process->command;
}

// The launcher's own ledger has its command. Failing that, the worker's stacks begin in the script.
std::string command_by_ledgers(const Snapshot& snapshot, const Ledger& worker) {
  const ledger::Launcher& launcher = worker.header.launcher;
  for (const Ledger& other : snapshot.ledgers) {
    const ledger::Identity& owner = other.header.owner;
    if (owner.pid == launcher.pid && owner.start_ticks == launcher.start_ticks &&
        other.file_owner == worker.file_owner && !is_pools_command(other.command()))
      return other.command();
  }
  for (const ledger::Context& context : worker.contexts) {
    const Stack stack = worker.python_stack(context.stack);
    const auto outermost = std::find_if(stack.rbegin(), stack.rend(), [](const Frame& frame) {
      return frame.whose == Whose::kUser && !frame.file.starts_with('<');
    });
    if (outermost != stack.rend()) return outermost->file;
  }
  return {};
}

std::string title_for(const std::string& job) { return job.empty() ? "" : job + " [worker]"; }

// With no launcher and no ledger, only its folder still hints at the job.
std::string title_by_folder(const Process& worker) {
  char buffer[PATH_MAX];
  const std::string folder(read_link(ShortText("/proc/", worker.stat.pid, "/cwd").c_str(), buffer));
  return worker.name + (folder.empty() ? " [worker]" : " [worker in " + folder + "]");
}

}  // namespace

void add_title(Ledger& ledger) {
  if (!is_pools_command(ledger.command())) return;
  const ledger::Launcher& launcher = ledger.header.launcher;
  auto stat = read_stat(launcher.pid);
  if (!stat || stat->start_ticks != launcher.start_ticks) return;
  // A fork server is in between.
  for (int depth = 0; depth < 2 && stat; ++depth, stat = read_stat(stat->parent)) {
    char buffer[sizeof ledger.header.command];
    std::string command(read_start(ShortText("/proc/", stat->pid, "/cmdline").c_str(), buffer));
    std::ranges::replace(command, '\0', ' ');
    if (is_pools_command(command)) continue;
    ledger.workers_title = title_for(std::string(trimmed(command)));
    return;
  }
}

void add_titles(Snapshot& snapshot) {
  for (Ledger& ledger : snapshot.ledgers) {
    if (!is_pools_command(ledger.command())) continue;
    const Process* process =
        ledger.lives() && !ledger.foreign_pid ? snapshot.process(ledger.pid) : nullptr;
    const std::string living =
        process != nullptr ? command_of_living_launcher(snapshot, *process) : "";
    ledger.workers_title =
        title_for(living.empty() ? command_by_ledgers(snapshot, ledger) : living);
  }
  for (auto& [pid, process] : snapshot.processes) {
    if (!is_of_pool(process.program)) continue;
    const Ledger* own = snapshot.ledger_of(process);
    process.title = own != nullptr ? own->workers_title
                                   : title_for(command_of_living_launcher(snapshot, process));
    if (process.title.empty()) process.title = title_by_folder(process);
  }
}

}  // namespace cudaclean
