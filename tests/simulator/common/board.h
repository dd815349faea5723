// The device folder: its files, the shared state, and which clients are still alive.
//
// Client N holds a lock on byte N of each device file that it opens. The lock belongs to the open
// file description, so the kernel drops it with the last descriptor or mapping, in whichever
// process. That is the rule by which the real driver frees a client's memory.
#pragma once

#include <unistd.h>

#include <map>
#include <string>
#include <utility>

#include "common/state.h"

namespace cudasim {

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.Release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  explicit operator bool() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

inline std::string GpuFile(int gpu) { return "nvidia" + std::to_string(gpu); }

class Board {
 public:
  // Maps the state in $CUDASIM_DIR. No descriptor of it is kept.
  bool Attach();
  State& state() const { return *state_; }
  std::string Uuid(int gpu) const;

  // Opens a device file as the real libraries do, through open().
  Descriptor OpenDevice(const std::string& name) const;
  bool IsDevice(int fd, const std::string& name) const;

  // Takes a slot that lives as long as the description of `control`. Gives -1 if all are taken.
  int Claim(int control) const;
  // Makes another device file keep the slot alive too.
  static void Tie(int device, int slot);
  bool Alive(int slot) const;
  // Clears the slots of clients that are gone, once their CUDASIM_RELEASE_DELAY has passed.
  void Sweep(int control) const;

  // These two count a client that is gone until the next sweep. They make no system call.
  uint64_t Used(int gpu) const;  // With the memory that no process owns.
  std::map<int, uint64_t> UsedByPid(int gpu) const;

 private:
  bool Locked(const std::string& name, int slot) const;
  bool Charged(int slot) const;
  bool ClearIfGone(int slot) const;
  template <typename Visitor>
  void ForEachCharge(int gpu, Visitor visit) const;

  std::string folder_;
  State* state_ = nullptr;
  uint64_t unowned_[kMaxGpus] = {};
};

}  // namespace cudasim
