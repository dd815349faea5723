#include "common/board.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <chrono>
#include <set>

#include "common/settings.h"

namespace cudasim {
namespace {

struct flock ByteLock(short type, int byte) {
  struct flock lock = {};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = byte;
  lock.l_len = 1;
  return lock;
}

bool SetLock(int fd, short type, int byte) {
  struct flock lock = ByteLock(type, byte);
  return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

// The right to clear or claim one slot. Nobody waits for it, so a stopped process blocks no other.
class SlotGuard {
 public:
  SlotGuard(int control, int slot)
      : control_(control), byte_(kMaxClients + slot), held_(SetLock(control, F_WRLCK, byte_)) {}
  ~SlotGuard() {
    if (held_) SetLock(control_, F_UNLCK, byte_);
  }
  explicit operator bool() const { return held_; }

 private:
  int control_;
  int byte_;
  bool held_;
};

// The real driver does its bookkeeping in the kernel, so an interposed open() must not see ours.
Descriptor OpenUnseen(const std::string& path, int flags) {
  return Descriptor(syscall(SYS_openat, AT_FDCWD, path.c_str(), flags | O_CLOEXEC));
}

}  // namespace

bool Board::Attach() {
  if (state_) return true;
  folder_ = Setting("CUDASIM_DIR");
  if (folder_.empty()) return false;
  const Descriptor file = OpenUnseen(folder_ + "/state", O_RDWR);
  if (!file || lseek(file.get(), 0, SEEK_END) != sizeof(State)) return false;
  void* mapping = mmap(nullptr, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (mapping == MAP_FAILED) return false;
  auto* state = static_cast<State*>(mapping);
  if (state->magic != kMagic) {
    munmap(mapping, sizeof(State));
    return false;
  }
  state_ = state;
  for (int gpu = 0; gpu < state->gpu_count; ++gpu) {
    const uint64_t usual = std::min<uint64_t>(14 << 20, state->gpus[gpu].capacity / 256);
    unowned_[gpu] = NumberSetting("CUDASIM_UNOWNED_BYTES", usual);
  }
  return true;
}

std::string Board::Uuid(int gpu) const {
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    const uint8_t byte = state_->gpus[gpu].uuid[i];
    for (int digit : {byte >> 4, byte & 15}) text += "0123456789abcdef"[digit];
  }
  return text;
}

Descriptor Board::OpenDevice(const std::string& name) const {
  const int flags = Setting("CUDASIM_CLOEXEC") == "0" ? O_RDWR : O_RDWR | O_CLOEXEC;
  return Descriptor(open((folder_ + "/" + name).c_str(), flags));
}

bool Board::IsDevice(int fd, const std::string& name) const {
  struct stat opened, device;
  return fstat(fd, &opened) == 0 && stat((folder_ + "/" + name).c_str(), &device) == 0 &&
         opened.st_dev == device.st_dev && opened.st_ino == device.st_ino;
}

int Board::Claim(int control) const {
  for (int slot = 0; slot < kMaxClients; ++slot) {
    const SlotGuard guard(control, slot);
    if (!guard || !ClearIfGone(slot) || !SetLock(control, F_RDLCK, slot)) continue;
    int32_t end = state_->clients_end;
    while (end <= slot && !state_->clients_end.compare_exchange_weak(end, slot + 1)) {
    }
    state_->clients[slot].pid = getpid();
    return slot;
  }
  return -1;
}

void Board::Tie(int device, int slot) { SetLock(device, F_RDLCK, slot); }

bool Board::Locked(const std::string& name, int slot) const {
  const Descriptor file = OpenUnseen(folder_ + "/" + name, O_RDONLY);
  struct flock lock = ByteLock(F_WRLCK, slot);
  // If we cannot tell, the client keeps its memory.
  return fcntl(file.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

bool Board::Alive(int slot) const {
  if (Locked("nvidiactl", slot) || Locked("nvidia-uvm", slot)) return true;
  for (int gpu = 0; gpu < state_->gpu_count; ++gpu) {
    if (Locked(GpuFile(gpu), slot)) return true;
  }
  return false;
}

// The kernel tells no one when a lock goes, so the delay counts from when that is first seen.
bool Board::Charged(int slot) const {
  if (Alive(slot)) return true;
  Client& client = state_->clients[slot];
  if (client.release_delay_ns == 0) return false;
  const uint64_t now = std::chrono::steady_clock::now().time_since_epoch().count();
  uint64_t gone = 0;
  if (client.gone_ns.compare_exchange_strong(gone, now)) gone = now;
  return now - std::min(now, gone) < client.release_delay_ns;
}

bool Board::ClearIfGone(int slot) const {
  if (Charged(slot)) return false;
  Client& client = state_->clients[slot];
  client.release_delay_ns = 0;
  for (auto& bytes : client.bytes) bytes = 0;
  for (auto& contexts : client.contexts) contexts = 0;
  for (auto& launched : client.launched) launched = 0;
  for (int i = 0; i < client.shares_end; ++i) client.shares[i].id = 0;
  client.shares_end = 0;
  client.pid = 0;
  return true;
}

void Board::Sweep(int control) const {
  for (int slot = 0; slot < state_->clients_end; ++slot) {
    if (state_->clients[slot].pid == 0 || Charged(slot)) continue;
    // Another process may be clearing this slot now. Give it a moment, so that our caller does not
    // count memory that is already free.
    for (int attempt = 0; attempt < 50; ++attempt) {
      if (const SlotGuard guard(control, slot); guard) {
        ClearIfGone(slot);
        break;
      }
      usleep(1000);
    }
  }
}

template <typename Visitor>
void Board::ForEachCharge(int gpu, Visitor visit) const {
  std::set<uint64_t> seen;
  for (int slot = 0; slot < state_->clients_end; ++slot) {
    const Client& client = state_->clients[slot];
    const uint64_t bytes = client.bytes[gpu] + client.contexts[gpu] * client.context_bytes[gpu];
    if (bytes || client.contexts[gpu]) visit(client.pid, bytes);
    for (int i = 0; i < client.shares_end; ++i) {
      const Share& share = client.shares[i];
      const uint64_t id = share.id;
      if (id && share.gpu == gpu && seen.insert(id).second) visit(share.creator, share.bytes);
    }
  }
}

uint64_t Board::Used(int gpu) const {
  uint64_t used = unowned_[gpu];
  ForEachCharge(gpu, [&](int, uint64_t bytes) { used += bytes; });
  return used;
}

std::map<int, uint64_t> Board::UsedByPid(int gpu) const {
  std::map<int, uint64_t> used;
  ForEachCharge(gpu, [&](int pid, uint64_t bytes) { used[pid] += bytes; });
  return used;
}

}  // namespace cudasim
