#include "ledger_folder.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <vector>

#include "clock.h"
#include "tensor_format.h"

namespace cudaclean::ledger {
namespace {

constexpr int kReadFlags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;

struct Entry {
  std::string name;
  uint64_t bytes;
  uint64_t last_unix_ns;
};

// A ledger counts with its tensor file, which is an entry of its own only if the ledger is gone.
std::optional<Entry> entry_for(const Descriptor& folder, std::string_view name) {
  struct stat status {};
  const auto is_file = [&](const std::string& file) {
    return fstatat(folder.get(), file.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(status.st_mode);
  };
  const bool is_ours = name.ends_with(kTensorSuffix)
                           ? !is_file(std::string(name.substr(0, name.rfind('.'))) + kSuffix)
                           : name.ends_with(kSuffix) || name.ends_with(".ledger.new") ||
                                 name.ends_with(".tensors.new");
  if (!is_ours || !is_file(std::string(name))) return std::nullopt;
  Entry entry{std::string(name), static_cast<uint64_t>(status.st_size),
              static_cast<uint64_t>(status.st_mtime) * 1'000'000'000};
  if (name.ends_with(kSuffix) && is_file(tensor_file_of(name)))
    entry.bytes += static_cast<uint64_t>(status.st_size);
  return entry;
}

// When the ledger's process was last seen; nothing if the ledger must stay.
std::optional<uint64_t> ended_at(const Descriptor& folder, const Entry& entry) {
  const Descriptor file = Descriptor::open(entry.name.c_str(), kReadFlags, folder.get());
  if (!file || is_locked(file)) return std::nullopt;
  Header header{};
  if (pread(file.get(), &header, sizeof header, 0) != sizeof header || header.magic != kMagic ||
      header.version != kVersion) {
    return entry.last_unix_ns;
  }
  const std::string job(header.job, strnlen(header.job, kJobLetters));
  if (!job.empty() &&
      is_locked(Descriptor::open((job + kKeepSuffix).c_str(), kReadFlags, folder.get()))) {
    return std::nullopt;
  }
  const uint64_t seen = header.created_unix_ns + (header.ending.seen_ns - header.created_ns);
  constexpr uint64_t kSurelyGoneNs = 3'600'000'000'000;
  const bool lock_tells = (header.flags & kLockMarksLife) != 0;
  if (!lock_tells && seen + kSurelyGoneNs > clock_ns(CLOCK_REALTIME)) return std::nullopt;
  return seen;
}

// Pruning looks at every ledger, so in a crowded folder only some of the starting processes do it.
bool is_our_turn(const Descriptor& folder) {
  constexpr uint64_t kFew = 32;
  uint64_t count = 0;
  for_each_entry(Descriptor::open(".", O_RDONLY | O_DIRECTORY, folder.get()),
                 [&](const char*) { ++count; });
  const uint64_t chance = (now_ns() * 0x9e3779b97f4a7c15) >> 32;
  return count <= kFew || chance % count < kFew;
}

// Nothing unless the folder is on a tmpfs of a limited size.
std::optional<struct statfs> tmpfs_of(const Descriptor& folder) {
  struct statfs system {};
  if (fstatfs(folder.get(), &system) != 0 || system.f_type != TMPFS_MAGIC || system.f_blocks == 0)
    return std::nullopt;
  return system;
}

}  // namespace

Descriptor open_own_folder(const char* path, bool make) {
  const bool made = make && mkdir(path, 0700) == 0;
  const int make_error = !make || made || errno == EEXIST ? 0 : errno;
  // In the world-writable /dev/shm anyone could have planted a link under our name.
  const int link_rule = std::string_view(path).starts_with(kDefaultFolderPrefix) ? O_NOFOLLOW : 0;
  Descriptor folder = Descriptor::open(path, O_RDONLY | O_DIRECTORY | link_rule);
  struct stat status {};
  if (!folder || fstat(folder.get(), &status) != 0) {
    if (make_error != 0) errno = make_error;
    return {};
  }
  if (status.st_uid != geteuid()) {
    errno = EPERM;
    return {};
  }
  if (made) fchmod(folder.get(), 0700);  // the job's umask may have taken our right to write
  return folder;
}

Descriptor open_folder(const std::string& path, std::string& problem) {
  Descriptor folder = open_own_folder(path.c_str());
  if (folder) return folder;
  const int error = errno;
  struct stat status {};
  problem = error == EPERM && stat(path.c_str(), &status) == 0
                ? "it belongs to user " + std::to_string(status.st_uid)
                : std::strerror(error);
  return {};
}

uint64_t room_in(const Descriptor& folder, bool is_new_file, uint64_t needed) {
  const auto system = tmpfs_of(folder);
  if (!system) return UINT64_MAX;
  const uint64_t total = system->f_blocks * static_cast<uint64_t>(system->f_bsize);
  const uint64_t free = system->f_bavail * static_cast<uint64_t>(system->f_bsize);
  // Files that grow stop earlier, so that later processes get a ledger too. That margin also covers
  // the processes that ask at the same moment.
  const uint64_t left_alone = is_new_file ? total / 2 : total / 8 * 5;
  if (free >= left_alone + needed) return free - left_alone;
  // Where others have filled it, we may still have a sliver of what is left.
  uint64_t ours = 0;
  for_each_entry(
      Descriptor::open(".", O_RDONLY | O_DIRECTORY, folder.get()), [&](const char* name) {
        if (struct stat status{}; fstatat(folder.get(), name, &status, AT_SYMLINK_NOFOLLOW) == 0)
          ours += static_cast<uint64_t>(status.st_size);
      });
  const uint64_t sliver = free / (is_new_file ? 4 : 8);
  return sliver - std::min(sliver, ours);
}

bool take_lock(const Descriptor& file) {
  struct flock lock {};
  lock.l_type = F_WRLCK;
  lock.l_len = 1;
  return fcntl(file.get(), F_OFD_SETLK, &lock) == 0;
}

bool is_locked(const Descriptor& file) {
  struct flock lock {};
  lock.l_type = F_RDLCK;
  lock.l_len = 1;
  return file && fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void prune(const Descriptor& folder, const Retention& retention) {
  if (!is_our_turn(folder)) return;
  const uint64_t oldest_kept =
      clock_ns(CLOCK_REALTIME) -
      static_cast<uint64_t>(std::chrono::nanoseconds(retention.age).count());
  uint64_t most = retention.bytes;
  if (const auto system = tmpfs_of(folder))
    most = std::min(most, system->f_blocks * static_cast<uint64_t>(system->f_bsize) / 8);
  std::vector<Entry> all;
  uint64_t total = 0;
  bool any_old = false;
  for_each_entry(Descriptor::open(".", O_RDONLY | O_DIRECTORY, folder.get()),
                 [&](const char* name) {
                   if (std::optional<Entry> entry = entry_for(folder, name)) {
                     total += entry->bytes;
                     any_old = any_old || entry->last_unix_ns < oldest_kept;
                     all.push_back(std::move(*entry));
                   }
                 });
  if (total <= most && !any_old) return;

  std::vector<Entry> ended;
  total = 0;
  for (const Entry& entry : all) {
    if (const auto time = ended_at(folder, entry)) {
      ended.push_back({entry.name, entry.bytes, *time});
      total += entry.bytes;
    }
  }
  std::ranges::sort(ended, {}, &Entry::last_unix_ns);
  for (const Entry& entry : ended) {
    // The newest stays whatever its size: it is the one that a user is about to ask for.
    const bool too_much = total > most && &entry != &ended.back();
    if (!too_much && entry.last_unix_ns >= oldest_kept) break;
    unlinkat(folder.get(), entry.name.c_str(), 0);
    if (entry.name.ends_with(kSuffix))
      unlinkat(folder.get(), tensor_file_of(entry.name).c_str(), 0);
    total -= entry.bytes;
  }
}

}  // namespace cudaclean::ledger
