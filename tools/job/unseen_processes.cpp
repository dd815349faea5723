#include "job/unseen_processes.h"

#include <fmt/core.h>

#include <thread>

#include "files.h"
#include "holders/diagnosis.h"
#include "holders/job_members.h"
#include "holders/protection.h"
#include "render/text.h"

namespace cudaclean {
namespace {

// Only the job's own processes are looked into, so that a busy machine costs little.
std::vector<int> own_descendants() {
  Processes all;
  for_each_entry(Descriptor::open("/proc", O_RDONLY | O_DIRECTORY), [&](const char* name) {
    const int pid = leading_number<int>(name);
    if (const auto stat = pid > 0 ? read_stat(pid) : std::nullopt) all[pid].stat = *stat;
  });
  return descendants_of(all, getpid());
}

std::optional<Process> if_unseen(int pid, const DevicePaths& devices) {
  std::optional<Process> process = scan_process(pid, devices);
  if (!process || process->context_devices.empty() || process->has_shim ||
      !process->mapped_ledgers.empty())
    return std::nullopt;
  add_details(*process);
  return shared_service(*process) ? std::nullopt : process;
}

void name_unseen_processes(const std::string& file, const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kLeastPause(200);
  constexpr size_t kMostNamed = 8;
  const DevicePaths devices(device_folder());
  for (std::set<int> named; named.size() < kMostNamed && !stop.stop_requested();) {
    const auto started = std::chrono::steady_clock::now();
    for (const int pid : own_descendants()) {
      // Twice, because the mappings of a process that is ending are read only in part.
      if (named.contains(pid) || !if_unseen(pid, devices)) continue;
      const std::optional<Process> process = if_unseen(pid, devices);
      if (!process || stop.stop_requested()) continue;
      named.insert(pid);
      const std::string line = fmt::format(
          "\"{}\" (pid {}) used CUDA without the shim, so it was not judged. Pass LD_PRELOAD and "
          "CUDACLEAN_* on to it, or run check inside its container\n",
          printable(abridged(process->command)), pid);
      const Descriptor out =
          Descriptor::open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND, AT_FDCWD, 0600);
      write_all(out.get(), line);
    }
    // Looking takes at most a twentieth of one core.
    std::this_thread::sleep_for(kLeastPause + 20 * (std::chrono::steady_clock::now() - started));
  }
}

}  // namespace

void watch_for_unseen_processes(std::string file, std::stop_token stop) {
  if (!can_see_processes()) return;
  try {
    std::thread(name_unseen_processes, std::move(file), std::move(stop)).detach();
  } catch (const std::system_error& error) {
    tell(fmt::format("cannot watch for processes that run without the shim: {}", error.what()));
  }
}

}  // namespace cudaclean
