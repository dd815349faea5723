// This process as a client of the board: its device files and what it is charged for.
#pragma once

#include <ctime>

#include "common/board.h"
#include "driver/api.h"

namespace cudasim {

// Device memory, charged to this client alone until it is exported.
struct Charge {
  int gpu = 0;
  uint64_t bytes = 0;
  uint64_t share = 0;
};

class Account {
 public:
  CUresult Open();
  const Board& board() const { return board_; }
  uint64_t FreeBytes(int gpu) const;

  CUresult AddContext(int gpu);
  void RemoveContext(int gpu);
  void NoteLaunch(int gpu) {
    client().launched[gpu].store(time(nullptr), std::memory_order_relaxed);
  }

  CUresult Take(const Charge& charge);
  void Return(const Charge& charge);

  // Turns the charge into a share, which stays charged while any client holds it.
  CUresult Export(Charge& charge);
  CUresult Import(uint64_t share, Charge& charge);
  // The descriptor is a client of its own, which holds the share and nothing else.
  CUresult ExportToDescriptor(Charge& charge, int& fd);
  CUresult ImportFromDescriptor(int fd, Charge& charge);

 private:
  Client& client() const { return board_.state().clients[slot_]; }
  bool TryTake(const Charge& charge);
  bool Overfull(int gpu) const;
  CUresult CheckConditions(int gpu) const;

  Board board_;
  int slot_ = -1;
  Descriptor control_;
  Descriptor uvm_;
  Descriptor gpus_[kMaxGpus];
  void* mappings_[kMaxGpus] = {};
};

}  // namespace cudasim
