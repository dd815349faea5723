#include "process_notes.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstdio>

#include "clock.h"
#include "ledger_folder.h"

namespace cudaclean {
namespace {

using Path = ShortText<1024>;

constexpr std::string_view kNoteSuffix = ".note";

void remove_old_notes(const Descriptor& folder) {
  constexpr uint64_t kHourNs = 3'600'000'000'000;
  for_each_entry(folder, [&](const char* name) {
    struct stat status {};
    if (std::string_view(name).ends_with(kNoteSuffix) &&
        syscall(SYS_kill, leading_number<int>(name), 0) != 0 && errno == ESRCH &&
        fstatat(folder.get(), name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode) &&
        to_ns(status.st_mtim) + kHourNs < clock_ns(CLOCK_REALTIME)) {
      unlinkat(folder.get(), name, 0);
    }
  });
}

}  // namespace

ProcessNote::ProcessNote(const char* folder, int pid, uint64_t number, const char* kind)
    : folder_(folder), name_(pid, "-", static_cast<int64_t>(number), "-", kind, kNoteSuffix) {}

bool ProcessNote::write(const Text& text) const {
  const Descriptor folder = ledger::open_own_folder(folder_);
  if (!folder) return false;
  if (symlinkat(text.c_str(), folder.get(), name_.c_str()) == 0) {
    remove_old_notes(folder);
    return true;
  }
  const ShortText draft(syscall(SYS_gettid), "-draft", kNoteSuffix);
  unlinkat(folder.get(), draft.c_str(), 0);
  return symlinkat(text.c_str(), folder.get(), draft.c_str()) == 0 &&
         renameat(folder.get(), draft.c_str(), folder.get(), name_.c_str()) == 0;
}

void ProcessNote::remove() const {
  if (const Descriptor folder = ledger::open_own_folder(folder_, false))
    unlinkat(folder.get(), name_.c_str(), 0);
}

ProcessNote::Text ProcessNote::read(uid_t user) const {
  const Path path(folder_, "/", name_.c_str());
  struct stat status {};
  char buffer[sizeof(Text)];
  const bool trusted = fstatat(AT_FDCWD, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                       (status.st_uid == user || status.st_uid == 0);
  return trusted ? Text(read_link(path.c_str(), buffer)) : Text();
}

}  // namespace cudaclean
