#include "observe/processes.h"

#include <fmt/core.h>
#include <linux/kcmp.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <condition_variable>
#include <csignal>
#include <memory>
#include <mutex>
#include <thread>

#include "files.h"
#include "identity.h"
#include "observe/child_process.h"

namespace cudaclean {
namespace {

constexpr uint64_t kKernelThread = 0x200000;  // PF_KTHREAD
constexpr std::chrono::seconds kLongestWait(1);

std::vector<int> numbers_in(const char* path) {
  std::vector<int> numbers;
  for_each_entry(Descriptor::open(path, O_RDONLY | O_DIRECTORY), [&](const char* name) {
    if (const int number = leading_number<int>(name); number > 0) numbers.push_back(number);
  });
  return numbers;
}

void note_descriptor(const Descriptor& folder, const char* name, std::string_view link,
                     Process& process) {
  const int number = leading_number<int>(name);
  const auto inode = leading_number<ino_t>(link.substr(link.find('[') + 1));
  const auto writes = [&] {  // the link has the descriptor's mode
    struct stat status {};
    return fstatat(folder.get(), name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
           (status.st_mode & S_IWUSR) != 0;
  };
  if (number == 0) process.input = link;
  if (link.starts_with("pipe:")) process.pipes.push_back({inode, writes(), number <= 2});
  if (link == "/dev/null" && number > 2 && !writes()) process.reads_null = true;
}

void scan_descriptors(int thread, const DevicePaths& devices, Process& process) {
  const ShortText path("/proc/", process.stat.pid, "/task/", thread, "/fd");
  const Descriptor folder = Descriptor::open(path.c_str(), O_RDONLY | O_DIRECTORY);
  if (!folder) {
    process.hidden = process.hidden || errno == EACCES;
    return;
  }
  for_each_entry(folder, [&](const char* name) {
    char target[PATH_MAX];
    const ssize_t size = readlinkat(folder.get(), name, target, sizeof target);
    if (size < 0 && errno == EACCES) process.hidden = true;
    const std::string_view link(target, static_cast<size_t>(std::max<ssize_t>(size, 0)));
    if (const auto device = devices.name_of(link); !device.empty())
      process.open_devices.emplace(device);
    note_descriptor(folder, name, link, process);
  });
}

uint64_t inode_in(std::string_view line) {
  for (int field = 0; field < 4; ++field) take_until(line, ' ');
  return leading_number(line);
}

// By public memory maps of CUDA programs. Only the acceptance check "holders" can confirm it.
bool is_of_a_context(std::string_view device, const ProcMapping& mapping) {
  constexpr uint64_t kLeastBytes = 2U << 20;
  const bool is_gpu = std::isdigit(static_cast<unsigned char>(device.back())) != 0;
  return is_gpu && mapping.end - mapping.start >= kLeastBytes;
}

void scan_mappings(int thread, const DevicePaths& devices, Process& process) {
  const ShortText path("/proc/", process.stat.pid, "/task/", thread, "/maps");
  char buffer[32768];
  for_each_line(Descriptor::open(path.c_str(), O_RDONLY), buffer, [&](std::string_view line) {
    const size_t start = line.find('/');
    if (start == std::string_view::npos) return;
    const std::string_view file = without_deleted_mark(line.substr(start));
    if (const auto device = devices.name_of(file); !device.empty()) {
      process.mapped_devices.emplace(device);
      if (is_of_a_context(device, parse_mapping(line))) process.context_devices.emplace(device);
    }
    const std::string_view name = file_name(file);
    if (name.ends_with(ledger::kSuffix)) process.mapped_ledgers.insert(inode_in(line));
    process.has_shim = process.has_shim || name.starts_with("libcudaclean.so");
    process.has_nvml = process.has_nvml || name.starts_with("libnvidia-ml.so");
    process.runs_python = process.runs_python || name.find("python") != std::string_view::npos;
  });
}

// Shared with the scanning threads, which may outlive the scan.
struct Scan {
  DevicePaths devices;
  std::vector<int> pids;
  std::mutex mutex;
  std::condition_variable finished;
  size_t next = 0;
  Processes processes;
};

void scan_from(const std::shared_ptr<Scan>& scan, size_t index) {
  for (; index < scan->pids.size(); ++index) {
    std::optional<Process> process = scan_process(scan->pids[index], scan->devices);
    if (process && process->holds()) add_details(*process);
    const std::lock_guard lock(scan->mutex);
    if (scan->next != index) return;  // we were given up on
    if (process) scan->processes.emplace(scan->pids[index], std::move(*process));
    ++scan->next;
  }
  scan->finished.notify_all();
}

// Reading a process's mappings or arguments waits for its memory lock, and a process stuck in the
// driver may hold that for good. So a thread scans, and is replaced when it hangs.
Processes scan_with_deadline(const DevicePaths& devices, std::vector<Problem>& problems) {
  const auto scan = std::make_shared<Scan>();
  scan->devices = devices;
  scan->pids = numbers_in("/proc");
  std::unique_lock lock(scan->mutex);
  std::thread(scan_from, scan, 0).detach();
  size_t seen = SIZE_MAX;
  while (!scan->finished.wait_for(lock, kLongestWait,
                                  [&] { return scan->next == scan->pids.size(); })) {
    if (std::exchange(seen, scan->next) != scan->next) continue;
    const int pid = scan->pids[scan->next++];
    if (const auto stat = read_stat(pid)) {
      Process& process = scan->processes[pid];
      process.stat = *stat;
      process.hidden = process.detailed = true;  // the details would hang too
      add_status(process);
      scan_descriptors(pid, devices, process);
    }
    problems.push_back(
        {"", fmt::format("reading /proc/{} hangs, so that process is not looked into", pid)});
    std::thread(scan_from, scan, scan->next).detach();
  }
  return std::move(scan->processes);
}

// Any process can take these names, so one is left out only if that hides no memory. Our probes
// have NVML's files for an instant. The go-between shares the memory of a living parent, which is
// shown: a fork would not map that one's ledger.
bool is_our_helper(const Processes& processes, const Process& process) {
  if (process.name == kProbeName) return !process.has_cudas_files();
  const auto parent = processes.find(process.stat.parent);
  return process.name == kGoBetweenName && !process.has_driver_thread &&
         parent != processes.end() && !process.mapped_ledgers.empty() &&
         process.mapped_ledgers == parent->second.mapped_ledgers &&
         process.stat.stack_start == parent->second.stat.stack_start;
}

}  // namespace

uint64_t Process::start_ns() const { return ticks_to_ns(stat.start_ticks); }

std::string device_folder() {
  const char* folder = std::getenv("CUDACLEAN_DEVICE_DIR");
  return folder != nullptr && *folder != '\0' ? folder : "/dev";
}

bool can_see_processes() {
  const auto self = read_stat("/proc/self/stat");
  return self && self->pid == getpid();
}

// A main thread that has left, or is being replaced by another's exec, is exiting too. A thread
// that is exiting starts no other, so a list that is the same afterwards was whole.
bool is_dying(const ProcStat& stat) {
  constexpr int kMostTries = 100;
  if (!stat.thread_is_exiting() || stat.ended()) return false;
  const ShortText folder("/proc/", stat.pid, "/task");
  const auto runs = [&](int id) {
    const auto thread = read_stat(ShortText(folder.c_str(), "/", id, "/stat").c_str());
    return thread && !thread->thread_is_exiting();
  };
  std::vector<int> threads = numbers_in(folder.c_str());
  for (int tries = 0; tries < kMostTries && std::ranges::none_of(threads, runs); ++tries) {
    std::vector<int> later = numbers_in(folder.c_str());
    if (later == threads) return true;
    threads = std::move(later);
  }
  return false;
}

std::optional<Process> find_unlisted(int pid) {
  if (pid <= 0 || read_stat(pid)) return std::nullopt;
  const int error = kill(pid, 0) == 0 ? 0 : errno;
  if (error == ESRCH) return std::nullopt;
  Process process;
  process.stat = {.pid = pid, .group = getpgid(pid), .session = getsid(pid)};
  process.hidden = process.unlisted = process.detailed = true;
  process.is_anothers = error == EPERM;
  return process;
}

std::optional<Process> scan_process(int pid, const DevicePaths& devices) {
  const auto stat = read_stat(pid);
  if (!stat) return std::nullopt;
  Process process;
  process.stat = *stat;
  if (stat->ended() || (stat->flags & kKernelThread) != 0) return process;
  process.dying = is_dying(*stat);
  if (process.dying) return process;

  // Once the main thread has left, only the others show the descriptors. A thread may also have a
  // table of its own.
  std::vector<int> threads{pid};
  if (stat->threads > 1) threads = numbers_in(ShortText("/proc/", pid, "/task").c_str());
  if (stat->state == 'Z') std::erase(threads, pid);
  if (threads.empty()) return process;
  for (const int thread : threads) {
    if (thread == threads[0] || syscall(SYS_kcmp, threads[0], thread, KCMP_FILES, 0, 0) > 0) {
      scan_descriptors(thread, devices, process);
    }
  }
  if (!process.hidden) scan_mappings(threads[0], devices, process);
  if (!process.hidden) return process;
  // The files of a process that has begun to die meanwhile belong to root.
  const auto later = read_stat(pid);
  if (!later) return std::nullopt;
  process.stat = *later;
  process.dying = is_dying(*later);
  process.hidden = !process.dying && !later->ended();
  return process;
}

Processes scan_processes(const DevicePaths& devices, std::vector<Problem>& problems) {
  if (!can_see_processes()) {
    problems.push_back({"/proc",
                        "it cannot be read, or is another PID namespace's, so holders are "
                        "unknown. Mount a /proc of this namespace"});
    return {};
  }
  Processes processes = scan_with_deadline(devices, problems);
  std::vector<int> helpers{getpid()};
  for (const auto& [pid, process] : processes) {
    if (is_our_helper(processes, process)) helpers.push_back(pid);
  }
  for (const int pid : helpers) processes.erase(pid);
  return processes;
}

}  // namespace cudaclean
