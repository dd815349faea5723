#include "act/output_file.h"

#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <system_error>

#include "files.h"

namespace cudaclean {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const std::string& path, int error) {
  throw std::system_error(error, std::generic_category(), "cannot write " + path);
}

bool is_stream(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored) || path.starts_with("/dev/std") ||
         path.starts_with("/dev/fd/");
}

}  // namespace

void expect_writable(const std::string& path) {
  if (path.empty() || is_stream(path)) return;
  const fs::path target = fs::weakly_canonical(fs::absolute(path));
  if (fs::is_directory(target)) fail(path, EISDIR);
  if (access(target.parent_path().c_str(), W_OK | X_OK) != 0) fail(path, errno);
}

void write_output_file(const std::string& path, std::string_view content) {
  std::signal(SIGXFSZ, SIG_IGN);
  if (is_stream(path)) {
    std::fflush(stdout);
    const Descriptor stream = Descriptor::open(path.c_str(), O_WRONLY | O_APPEND);
    if (!stream || !write_all(stream.get(), content)) fail(path, errno);
    return;
  }
  const std::string target = fs::weakly_canonical(fs::absolute(path));
  std::string draft = fs::path(target).replace_filename(".cudaclean-XXXXXX");
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) fail(path, errno);
  const mode_t mask = umask(0);
  umask(mask);
  struct stat old {};
  fchmod(file.get(), stat(target.c_str(), &old) == 0 ? old.st_mode & 0777 : 0666 & ~mask);
  if (write_all(file.get(), content) && fsync(file.get()) == 0 &&
      rename(draft.c_str(), target.c_str()) == 0)
    return;
  const int error = errno;
  unlink(draft.c_str());
  fail(path, error);
}

}  // namespace cudaclean
