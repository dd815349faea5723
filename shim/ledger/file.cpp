#include "ledger/file.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "clock.h"
#include "ledger_folder.h"
#include "support/log.h"

namespace cudaclean::ledger {
namespace {

constexpr uint32_t kStep = 32U << 10;
constexpr int kAccess = PROT_READ | PROT_WRITE;

// Returns an errno value. Without the reservation, a store on a full tmpfs would be SIGBUS.
int reserve(const Descriptor& file, uint32_t from, uint32_t to) {
  rlimit limit{};  // going past it would raise SIGXFSZ
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || to > limit.rlim_cur) return EFBIG;
  int error = EINTR;
  for (int attempt = 0; attempt < 100 && error == EINTR; ++attempt) {
    error = posix_fallocate(file.get(), from, to - from);
  }
  return error;
}

// An empty file needs no room, so this works in a full folder too.
void tell_job_of_lost_ledger(const std::string& folder, const char* job) {
  const std::string path = folder + "/" + std::string(job).substr(0, kJobLetters);
  if (*job != '\0' && access((path + kKeepSuffix).c_str(), F_OK) == 0) {
    Descriptor::open((path + kLostSuffix).c_str(), O_WRONLY | O_CREAT | O_EXCL, AT_FDCWD, 0600);
  }
}

}  // namespace

File::File(std::string folder, const Header& initial)
    : folder_(std::move(folder)),
      name_(std::to_string(initial.owner.pid) + "-" + std::to_string(initial.created_ns) + kSuffix),
      private_header_(initial) {
  if (create(&initial, sizeof initial, kStep)) return;
  private_header_.flags |= kIncomplete;
  tell_job_of_lost_ledger(folder_, initial.job);
  warn_once("cannot write a ledger in", problem_,
            "The job runs on without one; set CUDACLEAN_DIR to a folder of your own.");
}

File::~File() {
  if (base_ == nullptr) return;
  munmap(base_, capacity_);
  munmap(header_, sizeof(Header));
}

bool File::create(const void* content, uint32_t used, uint32_t capacity) {
  const NoCancel no_cancel;
  const Descriptor folder = open_folder(folder_, problem_);
  if (!folder) return false;
  prune(folder);
  // Readers see the file only once it is whole and locked.
  const std::string draft = name_ + ".new";
  Descriptor file =
      Descriptor::open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_NOFOLLOW, folder.get(), 0600);
  struct stat status {};
  int error = file ? 0 : errno;
  const bool locked = error == 0 && take_lock(file);
  if (error == 0) error = reserve(file, 0, capacity);
  errno = EIO;  // stands for a short write
  if (error == 0 && (fchmod(file.get(), 0600) != 0 || fstat(file.get(), &status) != 0 ||
                     pwrite(file.get(), content, used, 0) != used || !map(file, capacity))) {
    error = errno;
  }
  if (error == 0) {
    inode_ = status.st_ino;
    // Some sandboxes drop the lock with the descriptor, so see for ourselves.
    file = Descriptor();
    if (locked && is_locked(Descriptor::open(draft.c_str(), O_RDONLY, folder.get()))) {
      __atomic_or_fetch(&header_->flags, kLockMarksLife, __ATOMIC_RELAXED);
    } else {
      __atomic_and_fetch(&header_->flags, ~kLockMarksLife, __ATOMIC_RELAXED);
    }
    if (renameat(folder.get(), draft.c_str(), folder.get(), name_.c_str()) == 0) return true;
    error = errno;
  }
  unlinkat(folder.get(), draft.c_str(), 0);
  problem_ = std::strerror(error);
  return false;
}

bool File::map(const Descriptor& file, uint32_t capacity) {
  void* base = mmap(nullptr, capacity, kAccess, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) return false;
  const bool again = base_ != nullptr;
  void* header = mmap(again ? header_ : nullptr, sizeof(Header), kAccess,
                      MAP_SHARED | (again ? MAP_FIXED : 0), file.get(), 0);
  if (header == MAP_FAILED) {
    const KeepErrno keep_errno;
    munmap(base, capacity);
    return false;
  }
  madvise(base, capacity, MADV_DONTFORK);
  madvise(header, sizeof(Header), MADV_DONTFORK);
  if (again) munmap(base_, capacity_);
  base_ = static_cast<std::byte*>(base);
  header_ = static_cast<Header*>(header);
  capacity_ = capacity;
  return true;
}

bool File::is_ours(const Descriptor& file) const {
  struct stat status {};
  return file && fstat(file.get(), &status) == 0 && status.st_ino == inode_;
}

bool File::grow_to(uint64_t bytes) {
  if (base_ == nullptr || now_ns() < retry_after_ns_) return false;
  const NoCancel no_cancel;
  restore_if_removed();
  const uint64_t wanted = std::max<uint64_t>(bytes, capacity_ + capacity_ / 4);
  const auto capacity = static_cast<uint32_t>(
      std::min<uint64_t>((wanted + kStep - 1) / kStep * kStep, kMaxFileBytes));
  const Descriptor file = Descriptor::open(path().c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK);
  int error = file ? ESTALE : errno;
  if (is_ours(file)) error = bytes > capacity ? EFBIG : reserve(file, capacity_, capacity);
  if (error == 0) {
    void* moved = mremap(base_, capacity_, capacity, MREMAP_MAYMOVE);
    if (moved != MAP_FAILED) {
      base_ = static_cast<std::byte*>(moved);
      capacity_ = capacity;
      return true;
    }
    error = errno;
  }
  retry_after_ns_ = now_ns() + 1'000'000'000;
  warn_once(
      "cannot grow the ledger in", std::strerror(error),
      "The job runs on, and its ledger is marked incomplete; make room or set CUDACLEAN_DIR.");
  return false;
}

void File::restore_if_removed() {
  if (base_ == nullptr || access(path().c_str(), F_OK) == 0 || errno != ENOENT) return;
  if (create(base_, header_->used, capacity_)) {
    warn_once("found the ledger removed from", "logind's RemoveIPC does that at logout",
              "It has been written again, whole.");
  } else {
    warn_once("found the ledger removed, and cannot write it again in", problem_,
              "The job runs on without one.");
  }
}

void File::warn_once(const char* what, const std::string& why, const char* advice) {
  if (std::exchange(warned_, true)) return;
  log::warn("%s %s (%s). %s", what, folder_.c_str(), why.c_str(), advice);
}

}  // namespace cudaclean::ledger
