// The storage under a ledger.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>

#include "files.h"
#include "ledger_format.h"
#include "support/short_lock.h"

namespace cudaclean::ledger {

inline void set_flag(Header& header, Flag flag, bool on = true) {
  const std::atomic_ref flags(header.flags);
  on ? flags.fetch_or(flag) : flags.fetch_and(~flag);
}

// A growing file in shared memory. It holds no descriptor, which the program could close and
// reuse: its mappings keep the liveness lock, and forked children do not inherit them. Whatever
// touches the file system does so with the lock free.
class File : Pinned {
 public:
  // On failure it warns, and the header lives on in private memory with no room for records.
  File(const std::string& folder, const Header& initial, const char* suffix = kSuffix);
  ~File();

  // At a fixed address, so that signal handlers may write to it.
  Header& header() const { return *header_; }
  const std::string& path() const { return path_; }
  bool exists() const { return header_ != &private_header_; }

  // Grows the file first, as far as it can, if fewer than `room` bytes are free in it.
  void lock(size_t room) noexcept {
    mutex_.lock();
    if (header_->used + room > capacity_) [[unlikely]]
      make_room(room);
  }
  void unlock() { mutex_.unlock(); }

  // Under the lock. The start moves when the file grows.
  std::byte* base() const { return base_; }
  uint32_t capacity() const { return capacity_; }

  // Writes the file again if someone removed it, as logind does when its user logs out.
  void restore_if_removed() noexcept;

  void warn_once(const char* what, const char* why, const char* advice);
  static bool has_warned() { return warned_; }

 private:
  bool create(std::string& problem);
  bool move_into(const Descriptor& file, uint32_t capacity);
  [[gnu::cold, gnu::noinline]] void make_room(size_t room) noexcept;
  int grow(size_t room);

  const std::string folder_;
  const std::string path_;
  Header private_header_;
  Header* header_ = &private_header_;
  ShortLock mutex_;
  std::byte* base_ = nullptr;
  uint32_t capacity_ = 0;
  uint64_t inode_ = 0;
  uint64_t retry_after_ns_ = 0;
  std::atomic<bool> restoring_{false};             // no one waits for it
  static inline std::atomic<bool> warned_{false};  // a ledger and its tensor file fail together
};

}  // namespace cudaclean::ledger
