#include "output_meter.h"

#include <algorithm>
#include <array>

#include "files.h"
#include "proc_text.h"

namespace cudaclean {
namespace {

// Not a device, a removed file, or what multiprocessing, PyTorch and NCCL share memory through.
bool is_lasting_file(std::string_view path, std::string_view name) {
  if (path.starts_with("/dev/shm/")) {
    for (const char* prefix : {"torch_", "nccl", "psm_", "cuda"}) {
      if (name.starts_with(prefix)) return false;
    }
  } else if (path.starts_with("/dev/")) {
    return false;
  }
  return path.starts_with('/') && !name.starts_with("nvidia") && without_deleted_mark(path) == path;
}

bool is_named_as_log(std::string_view name) {
  return is_among(name.substr(name.rfind('.') + 1), "log txt csv tsv jsonl out err wandb") ||
         name.starts_with("log.") || name.find(".log.") != name.npos ||
         name.starts_with("events.out.tfevents");
}

bool has_a_thread_in_state_d(int pid) {
  bool found = false;
  const ShortText threads("/proc/", pid, "/task/");
  for_each_entry(Descriptor::open(threads.c_str(), O_RDONLY | O_DIRECTORY), [&](const char* id) {
    const auto stat = read_stat(ShortText(threads.c_str(), id, "/stat").c_str());
    found = found || (stat && stat->state == 'D');
  });
  return found;
}

}  // namespace

OutputMeter::OutputMeter(int pid, SocketReader read_sockets)
    : pid_(pid), read_sockets_(read_sockets) {
  count_traffic();
}

bool OutputMeter::may_be_writing() const {
  return first_.files != 0 || traffic_.earlier_surplus() >= static_cast<int64_t>(kBulkBytes);
}

OutputMeter::Counts OutputMeter::count() const {
  Counts seen;
  const Descriptor folder =
      Descriptor::open(ShortText("/proc/", pid_, "/fd").c_str(), O_RDONLY | O_DIRECTORY);
  char buffers[3][1024];
  const std::string_view out = read_link("1", buffers[0], folder.get());
  const std::string_view err = read_link("2", buffers[1], folder.get());
  for_each_entry(folder, [&](const char* number) {
    const std::string_view path = read_link(number, buffers[2], folder.get());
    const std::string_view name = file_name(path);
    if (!is_lasting_file(path, name)) return;
    const ShortText info("/proc/", pid_, "/fdinfo/", number);
    const uint64_t flags = read_field(info.c_str(), "flags:", 8);
    if ((flags & O_ACCMODE) == O_RDONLY) return;
    const uint64_t position = read_field(info.c_str(), "pos:");
    seen.paths.set(std::hash<std::string_view>()(path) % seen.paths.size());
    const bool is_stream = path == out || path == err;
    if (is_stream || (flags & O_APPEND) != 0 || is_named_as_log(name)) {
      (is_stream ? seen.streams : seen.logs) += position + 1;
      seen.stored -= static_cast<int64_t>((position + 4095) & ~uint64_t{4095});  // it is in pages
    } else {
      seen.files += position + 1;
    }
  });
  // These see what falls between two looks, and writes that move no position.
  const ShortText io("/proc/", pid_, "/io");
  seen.stored += static_cast<int64_t>(read_field(io.c_str(), "write_bytes:"));
  seen.written = read_field(io.c_str(), "wchar:");
  return seen;
}

Traffic::Change OutputMeter::count_traffic() {
  std::array<SocketCount, Traffic::kMostSockets> sockets;
  return traffic_.update(std::span(sockets).first(read_sockets_(pid_, sockets)));
}

Output OutputMeter::look() {
  const Counts now = count();
  const Traffic::Change traffic = count_traffic();
  const auto moved = [&](uint64_t Counts::*sum) {
    return static_cast<int64_t>(now.*sum - last_.*sum);
  };
  const int64_t stored = now.stored - most_stored_;
  // This sees a pipe to gzip or to an uploader. It would also count what ranks exchange.
  const int64_t written = traffic.sent_any ? 0 : moved(&Counts::written) - moved(&Counts::streams);
  const int64_t bytes = std::max({moved(&Counts::files), moved(&Counts::logs), stored, written,
                                  static_cast<int64_t>(traffic.uploaded)});
  const Output output{.bytes = static_cast<uint64_t>(bytes),
                      .file_bytes = moved(&Counts::files),
                      .stored = stored > 0,
                      .logged = moved(&Counts::logs) > 0,
                      .has_file = now.files != 0,
                      .has_new_file = (now.paths & ~first_.paths).any(),
                      .has_backlog = traffic.has_backlog,
                      .is_blocked = now.files != 0 && has_a_thread_in_state_d(pid_)};
  last_ = now;
  most_stored_ = std::max(most_stored_, now.stored);
  return output;
}

}  // namespace cudaclean
