// Who a process is and where it runs.
#include <pwd.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "event.h"
#include "files.h"
#include "observe/tasks.h"

namespace cudaclean {
namespace {

constexpr std::string_view kVariables[] = {"TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "CUDACLEAN_JOB",
                                           "CUDA_MPS_PIPE_DIRECTORY"};

std::string read_text(const Descriptor& folder, const char* name, size_t most = 16384) {
  const Descriptor file = Descriptor::open(name, O_RDONLY, folder.get());
  std::string text;
  char buffer[16384];
  for (ssize_t size = 0;
       text.size() < most && (size = read(file.get(), buffer, sizeof buffer)) > 0;) {
    text.append(buffer, static_cast<size_t>(size));
  }
  text.resize(std::min(text.size(), most));
  while (!text.empty() && (text.back() == '\n' || text.back() == '\0')) text.pop_back();
  return text;
}

bool links_to(const Descriptor& folder, const char* name, std::string_view target) {
  char path[PATH_MAX];
  const ssize_t size = readlinkat(folder.get(), name, path, sizeof path);
  return size > 0 && std::string_view(path, static_cast<size_t>(size)) == target;
}

std::string user_name(uid_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> buffer(16384);
  getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_name : std::to_string(uid);
}

void take_status(std::string_view text, Task& task) {
  const auto has_signal = [](std::string_view mask, int signal) {
    return (leading_number(mask, 16) >> (signal - 1) & 1) != 0;
  };
  while (!text.empty()) {
    std::string_view value = take_until(text, '\n');
    const std::string_view key = take_until(value, '\t');
    if (key == "Uid:") {
      take_until(value, '\t');
      task.uid = leading_number<uid_t>(value);  // the effective one, which owns its ledger
    } else if (key == "NSpid:") {
      task.namespace_pid = leading_number<int>(value.substr(value.rfind('\t') + 1));
    } else if (key == "NSsid:") {
      task.namespace_session = leading_number<int>(value.substr(value.rfind('\t') + 1));
    } else if (key == "SigIgn:") {
      task.ignores_hangup = has_signal(value, SIGHUP);
      task.takes_term = has_signal(value, SIGTERM);
    } else if (key == "SigCgt:") {
      task.takes_term = task.takes_term || has_signal(value, SIGTERM);
    } else if (key == "SigPnd:" || key == "ShdPnd:") {
      task.kill_pending = task.kill_pending || has_signal(value, SIGKILL);
    }
  }
}

// Every process passes through state D when it reads a disk; a stuck one stays, and never runs.
bool stays_in_state_d(const Descriptor& thread) {
  const std::string before = read_text(thread, "schedstat");
  for (int look = 0; look < 5; ++look) {
    sleep_for(std::chrono::milliseconds(20));
    const auto stat = parse_stat(read_text(thread, "stat"));
    if (!stat || stat->state != 'D') return false;
  }
  return read_text(thread, "schedstat") == before;
}

// Returns the folder of a thread that still runs.
Descriptor look_at_threads(Task& task) {
  const Descriptor threads =
      Descriptor::open(ShortText("/proc/", task.stat.pid, "/task").c_str(), O_RDONLY | O_DIRECTORY);
  Descriptor living;
  bool sampled = false;
  for_each_entry(threads, [&](const char* id) {
    if (living && !task.holds()) return;
    Descriptor thread = Descriptor::open(id, O_RDONLY | O_DIRECTORY, threads.get());
    const std::string text = read_text(thread, "stat");
    const auto stat = parse_stat(text);
    if (!stat) return;
    if (stat->pid == task.stat.pid) task.name = read_text(thread, "comm");
    if (stat->state == 'Z') return;
    task.has_driver_thread = task.has_driver_thread || is_drivers_thread(text);
    if (stat->state == 'D' && task.holds() && !std::exchange(sampled, true) &&
        stays_in_state_d(thread)) {
      task.uninterruptible = true;
      task.wait_channel = read_text(thread, "wchan");
    }
    if (!living) {
      task.stat.stack_start = stat->stack_start;
      living = std::move(thread);
    }
  });
  return living;
}

}  // namespace

std::string container_in(std::string_view cgroups) {
  constexpr size_t kIdLetters = 64;
  std::string id;
  size_t run = 0;
  for (size_t at = 0; at < cgroups.size(); ++at) {
    run = std::isxdigit(static_cast<unsigned char>(cgroups[at])) != 0 ? run + 1 : 0;
    if (run == kIdLetters) id = cgroups.substr(at + 1 - kIdLetters, 12);  // as the runtimes show it
  }
  return id;
}

std::string slurm_job_in(std::string_view cgroups) {
  const size_t job = cgroups.find("/job_", cgroups.find("slurm"));
  if (job == std::string_view::npos) return {};
  const uint64_t number = leading_number(cgroups.substr(job + 5));
  return number != 0 ? std::to_string(number) : "";
}

void add_details(Task& task) {
  if (std::exchange(task.detailed, true)) return;
  const Descriptor thread = look_at_threads(task);
  task.namespace_pid = task.stat.pid;
  task.namespace_session = task.stat.session;
  take_status(read_text(thread, "status"), task);
  task.user = user_name(task.uid);
  task.command = read_text(thread, "cmdline", 1024);
  std::ranges::replace(task.command, '\0', ' ');
  if (task.command.empty()) task.command = task.name;
  if (struct stat status{}; fstatat(thread.get(), "ns/pid", &status, 0) == 0) {
    task.pid_namespace = status.st_ino;
  }
  task.looks_daemonised = links_to(thread, "cwd", "/") && links_to(thread, "fd/1", "/dev/null");

  const std::string environment = read_text(thread, "environ", 1U << 20);
  for (std::string_view rest = environment; !rest.empty();) {
    std::string_view value = take_until(rest, '\0');
    const std::string_view name = take_until(value, '=');
    if (std::ranges::count(kVariables, name) != 0) task.environment.emplace(name, value);
  }
  const std::string cgroups = read_text(thread, "cgroup");
  task.container = container_in(cgroups);
  task.slurm_job = slurm_job_in(cgroups);
  if (task.slurm_job.empty() && task.environment.contains("SLURM_JOB_ID")) {
    task.slurm_job = task.environment["SLURM_JOB_ID"];
  }
}

}  // namespace cudaclean
