#include "ledger/file.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <mutex>

#include "clock.h"
#include "ledger_folder.h"
#include "support/log.h"

namespace cudaclean::ledger {
namespace {

constexpr uint32_t kStep = 32U << 10;
constexpr int kAccess = PROT_READ | PROT_WRITE;

// Stands among errno values for room that there is, and that we do not take.
constexpr int kLeftToTheJob = -1;

const char* why_no_room(int error) {
  return error == kLeftToTheJob ? "cudaclean leaves half of that file system to the job"
                                : std::strerror(error);
}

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

File::File(const std::string& folder, const Header& initial, const char* suffix)
    : folder_(folder),
      path_(folder + "/" + std::to_string(initial.owner.pid) + "-" +
            std::to_string(initial.created_ns) + suffix),
      private_header_(initial) {
  std::string problem;
  if (create(problem)) return;
  private_header_.flags |= kIncomplete;
  tell_job_of_lost_ledger(folder_, initial.job);
  warn_once("cannot write a ledger in", problem.c_str(),
            "The job runs on without one; set CUDACLEAN_DIR to a folder of your own.");
}

File::~File() {
  if (base_ == nullptr) return;
  munmap(base_, capacity_);
  munmap(header_, sizeof(Header));
}

bool File::create(std::string& problem) {
  const NoCancel no_cancel;
  const Descriptor folder = open_folder(folder_, problem);
  if (!folder) return false;
  prune(folder);
  // Readers see the file only once it is whole and locked.
  const char* name = path_.c_str() + folder_.size() + 1;
  const ShortText draft(name, ".new");
  Descriptor file =
      Descriptor::open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_NOFOLLOW, folder.get(), 0600);
  mutex_.lock();
  const uint32_t capacity = std::max(capacity_, (header_->header_bytes / kStep + 1) * kStep);
  mutex_.unlock();
  const bool locked = file && take_lock(file);
  if (file)
    errno = room_in(folder, true, capacity) < capacity ? kLeftToTheJob : reserve(file, 0, capacity);
  if (file && errno == 0 && fchmod(file.get(), 0600) == 0 && move_into(file, capacity)) {
    // Some sandboxes drop the lock with the descriptor, so see for ourselves.
    file = Descriptor();
    set_flag(*header_, kLockMarksLife,
             locked && is_locked(Descriptor::open(draft.c_str(), O_RDONLY, folder.get())));
    if (renameat(folder.get(), draft.c_str(), folder.get(), name) == 0) return true;
  }
  const int error = errno;
  unlinkat(folder.get(), draft.c_str(), 0);
  problem = why_no_room(error);
  return false;
}

bool File::move_into(const Descriptor& file, uint32_t capacity) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) return false;
  void* base = mmap(nullptr, capacity, kAccess, MAP_SHARED | MAP_POPULATE, file.get(), 0);
  void* header = mmap(nullptr, sizeof(Header), kAccess, MAP_SHARED, file.get(), 0);
  if (base != MAP_FAILED && header != MAP_FAILED) {
    madvise(base, capacity, MADV_DONTFORK);
    madvise(header, sizeof(Header), MADV_DONTFORK);
    const std::lock_guard lock(mutex_);
    const bool again = base_ != nullptr;
    std::memcpy(base, again ? static_cast<void*>(base_) : header_,
                again ? std::min(header_->used, capacity) : sizeof(Header));
    if (header_->used <= capacity &&
        (!again || mremap(header, sizeof(Header), sizeof(Header), MREMAP_MAYMOVE | MREMAP_FIXED,
                          header_) != MAP_FAILED)) {
      if (again) munmap(base_, capacity_);
      if (!again) header_ = static_cast<Header*>(header);
      base_ = static_cast<std::byte*>(base);
      capacity_ = capacity;
      inode_ = status.st_ino;
      return true;
    }
  }
  if (base != MAP_FAILED) munmap(base, capacity);
  if (header != MAP_FAILED) munmap(header, sizeof(Header));
  errno = ENOMEM;
  return false;
}

// Starts and ends with the lock taken.
void File::make_room(size_t room) noexcept {
  const KeepErrno keep_errno;
  while (base_ != nullptr && header_->used + room > capacity_ && now_ns() >= retry_after_ns_) {
    mutex_.unlock();
    const int error = grow(room);
    if (error != 0 && error != EAGAIN) {
      warn_once("cannot grow the ledger in", why_no_room(error),
                "The job runs on. Once the ledger is full it is marked incomplete; make room or "
                "set CUDACLEAN_DIR.");
    }
    mutex_.lock();
    if (error == EAGAIN) return;
    if (error != 0) retry_after_ns_ = now_ns() + 1'000'000'000;
  }
}

// Returns an errno value. Several threads may do this at once, and none waits for another.
int File::grow(size_t room) {
  const NoCancel no_cancel;
  restore_if_removed();
  if (restoring_) return EAGAIN;
  const Descriptor file = Descriptor::open(path_.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK);
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return errno;
  std::unique_lock lock(mutex_);
  const uint64_t needed = header_->used + room;
  const uint32_t from = capacity_;
  if (needed <= from) return 0;
  if (status.st_ino != inode_) return ESTALE;
  lock.unlock();
  const uint64_t room_left =
      room_in(Descriptor::open(folder_.c_str(), O_PATH), false, needed - from);
  if (needed - from > room_left) return kLeftToTheJob;
  const uint64_t step = std::min(uint64_t{from - header_->header_bytes} / 4, room_left / 16);
  const uint64_t wanted = std::max(needed, from + step);
  const auto to = static_cast<uint32_t>(
      std::min<uint64_t>((wanted + kStep - 1) / kStep * kStep, kMaxFileBytes));
  if (const int error = needed > to ? EFBIG : reserve(file, from, to)) return error;
  lock.lock();
  if (status.st_ino != inode_ || to <= capacity_) return 0;
  void* moved = mremap(base_, capacity_, to, MREMAP_MAYMOVE);
  if (moved == MAP_FAILED) return errno;
  base_ = static_cast<std::byte*>(moved);
  capacity_ = to;
  return 0;
}

void File::restore_if_removed() noexcept {
  const auto is_removed = [&] { return access(path_.c_str(), F_OK) != 0 && errno == ENOENT; };
  if (!exists() || !is_removed() || restoring_.exchange(true)) return;
  std::string problem;
  try {
    if (is_removed() && create(problem)) {
      warn_once("found the ledger removed from", "logind's RemoveIPC does that at logout",
                "It has been written again, whole.");
    }
  } catch (const std::exception&) {
    problem = "no memory";  // short enough to need none
  }
  if (!problem.empty()) {
    warn_once("found the ledger removed, and cannot write it again in", problem.c_str(),
              "The job runs on without one.");
  }
  restoring_ = false;
}

void File::warn_once(const char* what, const char* why, const char* advice) {
  if (!warned_.exchange(true)) log::warn("%s %s (%s). %s", what, folder_.c_str(), why, advice);
}

}  // namespace cudaclean::ledger
