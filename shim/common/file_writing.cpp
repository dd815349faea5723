#include "file_writing.h"

#include <sys/stat.h>

#include "clock.h"
#include "files.h"

namespace cudaclean {
namespace {

constexpr int64_t kRecentSeconds = 3;

bool is_open_to_overwrite(int pid, const char* descriptor) {
  char buffer[256];
  std::string_view text =
      read_start(ShortText("/proc/", pid, "/fdinfo/", descriptor).c_str(), buffer);
  take_until(text, '\n');  // the position; the flags come next
  take_until(text, '\t');
  const int flags = leading_number<int>(text, 8);
  return (flags & O_ACCMODE) != O_RDONLY && (flags & O_APPEND) == 0;
}

// What multiprocessing, PyTorch and NCCL share memory through, and the GPU's own files.
bool is_shared_memory(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.starts_with("nvidia") || (path.starts_with("/dev/shm/") &&
                                        (name.starts_with("torch_") || name.starts_with("nccl") ||
                                         name.starts_with("psm_") || name.starts_with("cuda")));
}

}  // namespace

bool is_writing_a_file(int pid) {
  const Descriptor folder =
      Descriptor::open(ShortText("/proc/", pid, "/fd").c_str(), O_RDONLY | O_DIRECTORY);
  const auto now = static_cast<int64_t>(clock_ns(CLOCK_REALTIME) / 1'000'000'000);
  struct stat streams[2] = {};
  fstatat(folder.get(), "1", &streams[0], 0);
  fstatat(folder.get(), "2", &streams[1], 0);
  bool writing = false;
  for_each_entry(folder, [&](const char* name) {
    char path[1024];
    const ssize_t size = readlinkat(folder.get(), name, path, sizeof path);
    struct stat file {};
    if (writing || size <= 0 || path[0] != '/' ||
        is_shared_memory({path, static_cast<size_t>(size)}) || !is_open_to_overwrite(pid, name) ||
        fstatat(folder.get(), name, &file, 0) != 0) {
      return;
    }
    for (const struct stat& stream : streams) {
      if (stream.st_ino == file.st_ino && stream.st_dev == file.st_dev) return;
    }
    writing = S_ISREG(file.st_mode) && file.st_nlink > 0 && file.st_mtime + kRecentSeconds >= now;
  });
  return writing;
}

}  // namespace cudaclean
