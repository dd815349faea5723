#include "driver/account.h"

#include <sys/mman.h>

#include "common/faults.h"
#include "common/settings.h"

namespace cudasim {
namespace {

// An exported descriptor names its slot by its file position, which travels with it.
constexpr off_t kExportPosition = 1 << 20;
// What a context maps of its GPU's file. Nothing reads it: it is there to be inherited.
constexpr size_t kContextMapping = 2 << 20;

CUresult AddShare(Client& client, const Charge& charge, int creator) {
  for (int i = 0; i < kMaxShares; ++i) {
    Share& share = client.shares[i];
    if (share.id != 0) continue;
    if (client.shares_end <= i) client.shares_end = i + 1;
    share.bytes = charge.bytes;
    share.creator = creator;
    share.gpu = charge.gpu;
    share.id = charge.share;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_OUT_OF_MEMORY;
}

Share* FindShare(Client& client, uint64_t id) {
  for (int i = 0; i < client.shares_end; ++i) {
    if (id != 0 && client.shares[i].id == id) return &client.shares[i];
  }
  return nullptr;
}

}  // namespace

CUresult Account::Open() {
  if (slot_ >= 0) return CUDA_SUCCESS;
  if (!board_.Attach()) return CUDA_ERROR_NO_DEVICE;
  Descriptor control = board_.OpenDevice("nvidiactl");
  Descriptor uvm = board_.OpenDevice("nvidia-uvm");
  if (!control) return CUDA_ERROR_NO_DEVICE;
  if (!uvm) return CUDA_ERROR_UNKNOWN;
  const int slot = board_.Claim(control.get());
  // The mapping is never used. It is there to be inherited.
  if (slot < 0 || mmap(nullptr, 4096, PROT_READ, MAP_SHARED, control.get(), 0) == MAP_FAILED) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  Board::Tie(uvm.get(), slot);
  slot_ = slot;
  client().gone_ns = 0;
  client().release_delay_ns = TimeSetting("CUDASIM_RELEASE_DELAY");
  control_ = std::move(control);
  uvm_ = std::move(uvm);
  for (int gpu = 0; gpu < board_.state().gpu_count; ++gpu) {
    const uint64_t usual = std::min<uint64_t>(416 << 20, board_.state().gpus[gpu].capacity / 64);
    client().context_bytes[gpu] = NumberSetting("CUDASIM_CONTEXT_BYTES", usual);
  }
  return CUDA_SUCCESS;
}

uint64_t Account::FreeBytes(int gpu) const {
  board_.Sweep(control_.get());
  const uint64_t capacity = board_.state().gpus[gpu].capacity;
  return capacity - std::min(capacity, board_.Used(gpu));
}

CUresult Account::CheckConditions(int gpu) const {
  const State& state = board_.state();
  const Gpu& device = state.gpus[gpu];
  if (device.health == Health::kLost) return CUDA_ERROR_UNKNOWN;
  if (device.health == Health::kNeedsReset || device.compute_mode == ComputeMode::kProhibited) {
    return CUDA_ERROR_DEVICE_UNAVAILABLE;
  }
  if (device.compute_mode == ComputeMode::kExclusiveProcess) {
    for (int slot = 0; slot < state.clients_end; ++slot) {
      if (slot != slot_ && state.clients[slot].contexts[gpu] && board_.Alive(slot)) {
        return CUDA_ERROR_DEVICE_UNAVAILABLE;
      }
    }
  }
  return device.bar1_full ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult Account::AddContext(int gpu) {
  if (!gpus_[gpu]) {
    gpus_[gpu] = board_.OpenDevice(GpuFile(gpu));
    if (!gpus_[gpu]) return CUDA_ERROR_INVALID_DEVICE;
    Board::Tie(gpus_[gpu].get(), slot_);
  }
  // Counted before the checks, so that two processes cannot both win an exclusive or a full GPU.
  const bool first = client().contexts[gpu]++ == 0;
  CUresult error = CheckConditions(gpu);
  if (!error && Overfull(gpu)) error = CUDA_ERROR_OUT_OF_MEMORY;
  if (!error && first) {
    mappings_[gpu] = mmap(nullptr, kContextMapping, PROT_READ, MAP_SHARED, gpus_[gpu].get(), 0);
    if (mappings_[gpu] == MAP_FAILED) error = CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (error) --client().contexts[gpu];
  return error;
}

void Account::RemoveContext(int gpu) {
  if (--client().contexts[gpu] == 0) munmap(mappings_[gpu], kContextMapping);
}

bool Account::Overfull(int gpu) const {
  const uint64_t capacity = board_.state().gpus[gpu].capacity;
  if (board_.Used(gpu) > capacity) board_.Sweep(control_.get());
  return board_.Used(gpu) > capacity;
}

// Charges first and checks after, so that racing processes cannot overfill the GPU. The check
// before keeps a hopeless request from failing somebody else's.
bool Account::TryTake(const Charge& charge) {
  const uint64_t capacity = board_.state().gpus[charge.gpu].capacity;
  if (charge.bytes > capacity || board_.Used(charge.gpu) > capacity - charge.bytes) return false;
  client().bytes[charge.gpu] += charge.bytes;
  if (board_.Used(charge.gpu) <= capacity) return true;
  client().bytes[charge.gpu] -= charge.bytes;
  return false;
}

CUresult Account::Take(const Charge& charge) {
  TraceRequest(charge.bytes);
  if (charge.bytes == 0 || TryTake(charge)) return CUDA_SUCCESS;
  while (FreeBytes(charge.gpu) >= charge.bytes) {
    if (TryTake(charge)) return CUDA_SUCCESS;
  }
  return CUDA_ERROR_OUT_OF_MEMORY;
}

void Account::Return(const Charge& charge) {
  if (Share* share = FindShare(client(), charge.share)) {
    share->id = 0;
  } else {
    client().bytes[charge.gpu] -= charge.bytes;
  }
}

CUresult Account::Export(Charge& charge) {
  if (charge.share) return CUDA_SUCCESS;
  const Charge shared = {charge.gpu, charge.bytes, ++board_.state().last_share_id};
  if (CUresult error = AddShare(client(), shared, client().pid)) return error;
  Return(std::exchange(charge, shared));
  return CUDA_SUCCESS;
}

CUresult Account::Import(uint64_t id, Charge& charge) {
  State& state = board_.state();
  for (int slot = 0; slot < state.clients_end; ++slot) {
    const Share* share = FindShare(state.clients[slot], id);
    if (!share) continue;
    const int creator = share->creator;
    charge = {share->gpu, share->bytes, id};
    if (board_.Alive(slot) && share->id == id) return AddShare(client(), charge, creator);
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult Account::ExportToDescriptor(Charge& charge, int& fd) {
  if (CUresult error = Export(charge)) return error;
  Descriptor file = board_.OpenDevice("nvidiactl");
  const int slot = file ? board_.Claim(file.get()) : -1;
  if (slot < 0) return CUDA_ERROR_OUT_OF_MEMORY;
  AddShare(board_.state().clients[slot], charge, FindShare(client(), charge.share)->creator);
  lseek(file.get(), kExportPosition + slot, SEEK_SET);
  fd = file.Release();
  return CUDA_SUCCESS;
}

CUresult Account::ImportFromDescriptor(int fd, Charge& charge) {
  if (!board_.IsDevice(fd, "nvidiactl")) return CUDA_ERROR_INVALID_VALUE;
  const off_t slot = lseek(fd, 0, SEEK_CUR) - kExportPosition;
  if (slot < 0 || slot >= kMaxClients) return CUDA_ERROR_INVALID_VALUE;
  return Import(board_.state().clients[slot].shares[0].id, charge);
}

}  // namespace cudasim
