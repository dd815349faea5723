#include "patience.h"

#include <algorithm>

#include "files.h"
#include "proc_text.h"

namespace cudaclean {
namespace {

using namespace std::chrono_literals;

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

}  // namespace

Patience::Patience(int pid, Heed heed, std::chrono::nanoseconds at_least)
    : pid_(pid), heed_(heed), earliest_(at_least), latest_(at_least + 60s) {
  // One look cannot tell whether an open file moves.
  if (heed != Heed::kAnything && positions_ != 0)
    earliest_ = Deadline(heed == Heed::kBulk ? 300ms : 1s);
}

Patience::Look Patience::look() const {
  Look seen;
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
    if (path == out || path == err || (flags & O_APPEND) != 0 || is_named_as_log(name)) {
      seen.bytes -=
          static_cast<int64_t>((position + 4095) & ~uint64_t{4095});  // it counts by pages
    } else {
      seen.positions += position + 1;
    }
  });
  // This sees what falls between two looks, and writes that move no position.
  seen.bytes +=
      static_cast<int64_t>(read_field(ShortText("/proc/", pid_, "/io").c_str(), "write_bytes:"));
  return seen;
}

bool Patience::is_over() {
  if (!next_look_.passed()) return false;
  next_look_ = Deadline(95ms);
  constexpr int64_t kBulkBytes = 64 << 10;
  const Look now = look();
  const auto moved = static_cast<int64_t>(now.positions - std::exchange(positions_, now.positions));
  const int64_t grown = now.bytes - std::exchange(most_bytes_, std::max(most_bytes_, now.bytes));
  const bool told = heed_ == Heed::kAnything;
  if (std::max(moved, grown) >= kBulkBytes || (heed_ != Heed::kBulk && moved != 0) ||
      (told && (grown > 0 || (now.paths & ~first_.paths).any()))) {
    wrote_ns_ = now_ns();
  }
  // A writer pauses within a file, and between shards.
  const std::chrono::nanoseconds quiet(now_ns() - wrote_ns_);
  return latest_.passed() ||
         (earliest_.passed() && quiet >= (told || positions_ != 0 ? 3s : 300ms));
}

}  // namespace cudaclean
