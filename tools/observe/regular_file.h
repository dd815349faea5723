// Opening a path that someone else chose.
#pragma once

#include <sys/stat.h>

#include <cerrno>

#include "files.h"

namespace cudaclean {

// Fails with EINVAL for a FIFO, a device or a folder, without opening it: that alone could block
// or have effects.
inline Descriptor open_regular_file(const char* path, struct stat& status, int folder = AT_FDCWD,
                                    int flags = 0) {
  const Descriptor place = Descriptor::open(path, O_PATH | flags, folder);
  if (!place || fstat(place.get(), &status) != 0) return {};
  if (!S_ISREG(status.st_mode)) {
    errno = EINVAL;
    return {};
  }
  constexpr int kRead = O_RDONLY | O_NONBLOCK | O_NOCTTY;
  Descriptor file = Descriptor::open(ShortText("/proc/self/fd/", place.get()).c_str(), kRead);
  if (file || errno != ENOENT) return file;
  // Without /proc, open it by name again and see that it is still the same file.
  file = Descriptor::open(path, kRead | flags, folder);
  struct stat again {};
  const bool same = file && fstat(file.get(), &again) == 0 && again.st_ino == status.st_ino &&
                    again.st_dev == status.st_dev;
  return same ? std::move(file) : Descriptor();
}

}  // namespace cudaclean
