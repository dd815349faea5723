#include "observe/ledger_folders.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "ledger_folder.h"
#include "observe/ledger_reader.h"
#include "observe/processes.h"
#include "observe/regular_file.h"
#include "observe/rights.h"
#include "observe/tensor_reader.h"
#include "pinned.h"

namespace cudaclean {
namespace {

bool belongs_to_job(const ReadAt& read_at, const std::string& job) {
  char tag[sizeof(ledger::Header::job) + 1] = {};
  return read_at(offsetof(ledger::Header, job), {tag, sizeof tag - 1}) &&
         std::string_view(tag).starts_with(job);
}

// How much more we will read of one user's ledgers, so that no one can stall or exhaust root.
class Allowance {
 public:
  Allowance(uid_t owner, const std::vector<Ledger>& read_so_far) {
    if (owner == geteuid()) return;
    left_ = kMostOfOthers;
    for (const Ledger& ledger : read_so_far) {
      if (ledger.file_owner == owner) spend(ledger.header.used + ledger.tensor_file_bytes);
    }
  }
  uint64_t left() const { return left_; }
  void spend(uint64_t bytes) { left_ -= std::min(left_, std::max(bytes, kLeastCharge)); }

  static constexpr char kRefusal[] =
      "it is past the 128 MiB or 4,096 ledgers that are read of another user";

 private:
  static constexpr uint64_t kMostOfOthers = 128U << 20;
  static constexpr uint64_t kLeastCharge = 32U << 10;
  uint64_t left_ = UINT64_MAX;
};

// A ledger or a tensor file, which root may read for the folder's owner.
class OwnedFile : Pinned {
 public:
  OwnedFile(const Descriptor& folder, uid_t folder_owner, const char* name, Allowance& allowance)
      : allowance_(allowance), allowed_(allowance.left()) {
    file = open_regular_file(name, status, folder.get(), O_NOFOLLOW);
    if (!file && errno == ENOENT) return;
    if (!file)
      throw DamagedLedger(errno == EINVAL ? "it is not a regular file" : std::strerror(errno));
    // Otherwise a hard link would make root show a file that the folder's owner may not read.
    if (status.st_uid != folder_owner)
      throw DamagedLedger("it does not belong to the folder's owner");
    if (status.st_nlink > 1 && folder_owner != geteuid())
      throw DamagedLedger("it has several names");
  }

  // Before it is read whole. A ring is free: it has a fixed size, and is read only on request.
  void charge() {
    ledger::Header header{};
    read_at(0, {reinterpret_cast<char*>(&header), sizeof header});
    const uint64_t ring = uint64_t{ledger::ring_places(header)} * sizeof(ledger::Event);
    const uint64_t bytes = header.used - std::min<uint64_t>(header.used, ring);
    if (bytes > allowed_) throw DamagedLedger(Allowance::kRefusal);
    allowance_.spend(bytes);
    allowed_ = std::max(allowed_, allowed_ + ring);
  }

  Descriptor file;  // none if the file is gone
  struct stat status {};
  const ReadAt read_at = [this](uint64_t offset, std::span<char> into) {
    if (offset > allowed_) throw DamagedLedger(Allowance::kRefusal);  // it grew after charge()
    return pread(file.get(), into.data(), into.size(), static_cast<off_t>(offset)) ==
           static_cast<ssize_t>(into.size());
  };

 private:
  Allowance& allowance_;
  uint64_t allowed_;
};

// The ledger is of use without it.
void add_tensor_file(const Descriptor& folder, const char* ledger_name, Allowance& allowance,
                     Ledger& ledger, bool with_events = false) {
  try {
    OwnedFile tensors(folder, ledger.file_owner, ledger::tensor_file_of(ledger_name).c_str(),
                      allowance);
    if (!tensors.file) return;
    tensors.charge();
    read_tensor_file(tensors.read_at, ledger.locked || !ledger.has(ledger::kLockMarksLife), ledger,
                     with_events);
  } catch (const DamagedLedger& error) {
    ledger.tensor_file_problem = std::string("skipped this tensor file: ") + error.what();
  }
}

// Nothing if the file is gone, or is another job's.
std::optional<Ledger> read_file(const Descriptor& folder, uid_t folder_owner, const char* name,
                                const std::string& job, Allowance& allowance,
                                Depth depth = Depth::kWhole) {
  OwnedFile own(folder, folder_owner, name, allowance);
  const ReadAt& read_at = own.read_at;
  if (!own.file || (!job.empty() && !belongs_to_job(read_at, job))) return std::nullopt;
  own.charge();
  // The lock comes first: once it is seen gone, what we read is final.
  const bool locked = ledger::is_locked(own.file);
  Ledger ledger = depth == Depth::kWhole ? read_ledger(read_at, locked) : read_head(read_at);
  if (depth == Depth::kWhole && !locked && !ledger.has(ledger::kLockMarksLife))
    ledger = read_ledger(read_at, true);
  ledger.locked = locked;
  ledger.file_owner = own.status.st_uid;
  ledger.file_group = own.status.st_gid;
  ledger.inode = own.status.st_ino;
  if (depth == Depth::kWhole) add_tensor_file(folder, name, allowance, ledger);
  return ledger;
}

Descriptor folder_of(const std::string& path) {
  return Descriptor::open((path.substr(0, path.rfind('/') + 1) + ".").c_str(), O_PATH);
}

// An absolute link under /proc/PID/root would lead into our own files, so none is followed.
Descriptor open_below(const Descriptor& folder, const char* name) {
  return Descriptor::open(name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, folder.get());
}

// Once the main thread has left, only the others show the root.
Descriptor root_of(int pid) {
  const Descriptor threads =
      Descriptor::open(ShortText("/proc/", pid, "/task").c_str(), O_RDONLY | O_DIRECTORY);
  Descriptor root;
  for_each_entry(threads, [&](const char* id) {
    if (!root)
      root = Descriptor::open(ShortText(id, "/root").c_str(), O_PATH | O_DIRECTORY, threads.get());
  });
  return root;
}

bool is_our_shm(const Descriptor& folder) {
  struct stat theirs {};
  struct stat ours {};
  return fstat(folder.get(), &theirs) == 0 && stat("/dev/shm", &ours) == 0 &&
         theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
}

// Every container's /dev/shm counts its inodes from 1, so a number alone names no file. The ledger
// must also be in this process's own view and name this process: no container speaks for another.
std::optional<Ledger> ledger_in(const Descriptor& folder, const std::string& path,
                                const Process& process, const std::string& job,
                                const std::vector<Ledger>& read_so_far,
                                std::vector<Problem>& problems) {
  std::optional<Ledger> found;
  struct stat status {};
  if (fstat(folder.get(), &status) != 0 || status.st_uid != process.uid) return found;
  for_each_entry(folder, [&](const char* name) {
    if (found || !std::string_view(name).ends_with(ledger::kSuffix) ||
        fstatat(folder.get(), name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !process.mapped_ledgers.contains(status.st_ino))
      return;
    const std::string file = path + "/" + name;
    try {
      Allowance allowance(process.uid, read_so_far);
      found = read_file(folder, process.uid, name, job, allowance);
    } catch (const DamagedLedger& error) {
      problems.push_back({file, std::string("skipped this ledger: ") + error.what()});
    }
    if (!found) return;
    found->path = file;
    const ledger::Identity& owner = found->header.owner;
    if (owner.pid_namespace != process.pid_namespace || owner.pid != process.namespace_pid)
      found.reset();
  });
  return found;
}

}  // namespace

const char* chosen_ledger_folder() {
  const char* folder = std::getenv("CUDACLEAN_DIR");
  return folder != nullptr && *folder != '\0' ? folder : nullptr;
}

std::string ledger_folder_of(uid_t user) {
  if (const char* chosen = chosen_ledger_folder()) return chosen;
  return ledger::kDefaultFolderPrefix + std::to_string(user);
}

std::string own_ledger_folder() { return ledger_folder_of(geteuid()); }

std::vector<std::string> ledger_folders() {
  if (const char* chosen = chosen_ledger_folder()) return {chosen};
  std::vector<std::string> folders;
  for_each_entry(Descriptor::open("/dev/shm", O_RDONLY | O_DIRECTORY), [&](const char* name) {
    std::string path = std::string("/dev/shm/") + name;
    if (path.starts_with(ledger::kDefaultFolderPrefix)) folders.push_back(std::move(path));
  });
  std::ranges::sort(folders);
  return folders;
}

void read_ledger_folder(const std::string& path, const std::string& job,
                        std::vector<Ledger>& ledgers, std::vector<Problem>& problems) {
  const int link_rule = chosen_ledger_folder() != nullptr ? 0 : O_NOFOLLOW;
  const Descriptor folder = Descriptor::open(path.c_str(), O_RDONLY | O_DIRECTORY | link_rule);
  struct stat status {};
  if (!folder || fstat(folder.get(), &status) != 0) {
    // Other users' folders are closed to all but root, as a matter of course.
    if (errno != ENOENT && (errno != EACCES || path == own_ledger_folder())) {
      problems.push_back({path, std::string("cannot read this folder: ") + std::strerror(errno)});
    }
    return;
  }
  Allowance allowance(status.st_uid, ledgers);
  bool cut_short = false;
  for_each_entry(folder, [&](const char* name) {
    if (!std::string_view(name).ends_with(ledger::kSuffix)) return;
    if (allowance.left() == 0) {
      if (!std::exchange(cut_short, true))
        problems.push_back({path, std::string("skipped the rest: ") + Allowance::kRefusal});
      return;
    }
    const std::string file = path + "/" + name;
    try {
      if (auto ledger = read_file(folder, status.st_uid, name, job, allowance)) {
        ledger->path = file;
        ledgers.push_back(std::move(*ledger));
      }
    } catch (const DamagedLedger& error) {
      allowance.spend(0);
      problems.push_back({file, std::string("skipped this ledger: ") + error.what()});
    } catch (const std::bad_alloc&) {
      problems.push_back({file, "skipped this ledger: there is not enough memory to read it"});
    }
  });
}

std::optional<Ledger> read_ledger_file(const std::string& path, uid_t owner,
                                       std::vector<Problem>& problems, Depth depth) {
  const Descriptor folder = folder_of(path);
  std::optional<Ledger> ledger;
  try {
    Allowance allowance(owner, {});
    if (folder)
      ledger = read_file(folder, owner, std::string(file_name(path)).c_str(), "", allowance, depth);
  } catch (const DamagedLedger& error) {
    problems.push_back({path, std::string("skipped this ledger: ") + error.what()});
  }
  if (!ledger) return ledger;
  ledger->path = path;
  ledger->pid = ledger->header.owner.pid;
  if (!ledger->tensor_file_problem.empty())
    problems.push_back({ledger::tensor_file_of(path), ledger->tensor_file_problem});
  return ledger;
}

void add_events(Ledger& ledger, std::vector<Problem>& problems) {
  if (!ledger.tensors) return;
  // A home folder on NFS is closed to root.
  const WithRightsOf rights(ledger.is_saved ? ledger.file_owner : 0, ledger.file_group);
  Allowance allowance(ledger.file_owner, {});
  add_tensor_file(folder_of(ledger.path), std::string(file_name(ledger.path)).c_str(), allowance,
                  ledger, true);
  if (!ledger.tensor_file_problem.empty())
    problems.push_back({ledger::tensor_file_of(ledger.path), ledger.tensor_file_problem});
}

std::optional<Ledger> read_contained_ledger(const Process& process, const std::string& job,
                                            const std::vector<Ledger>& read_so_far,
                                            std::vector<Problem>& problems) {
  std::optional<Ledger> found;
  if (chosen_ledger_folder() != nullptr) return found;
  const Descriptor shm = open_below(open_below(root_of(process.stat.pid), "dev"), "shm");
  if (!shm || is_our_shm(shm)) return found;
  // The folder's name has the user's number inside the container, which need not be ours for it.
  for_each_entry(shm, [&](const char* name) {
    const std::string path = std::string("/dev/shm/") + name;
    if (found || !path.starts_with(ledger::kDefaultFolderPrefix)) return;
    found = ledger_in(open_below(shm, name),
                      "/proc/" + std::to_string(process.stat.pid) + "/root" + path, process, job,
                      read_so_far, problems);
  });
  return found;
}

}  // namespace cudaclean
