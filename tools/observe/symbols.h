// Turns the addresses in ledgers into functions, files and lines.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "observe/process.h"

namespace cudaclean {

class Binary;

// Keeps binaries open, as the processes of a job share them.
class Symbols {
 public:
  Symbols();
  ~Symbols();

  // These fill Process::stacks.
  void resolve_stacks(Process& process);
  void resolve_stack(Process& process, Ref ref);

 private:
  void resolve(Process& process, Ref ref);
  void add_native(const Process& process, const ledger::Frame& frame, Stack& stack);

  std::unordered_map<std::string, std::unique_ptr<Binary>> binaries_;
};

}  // namespace cudaclean
