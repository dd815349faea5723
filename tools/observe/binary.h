// Names for the addresses in one binary, from libdw.
#pragma once

#include <elfutils/libdwfl.h>

#include <memory>
#include <string>

#include "observe/process.h"

namespace cudaclean {

class Binary {
 public:
  Binary(std::string path, const ledger::Module& expected);

  // The frames at a return address, innermost first: several where calls were inlined.
  const Stack& frames_at(uint32_t address);

 private:
  Stack look_up(uint32_t address) const;

  std::string path_;
  std::unique_ptr<Dwfl, decltype(&dwfl_end)> session_;
  Dwfl_Module* module_ = nullptr;  // null if the file is not the one that ran
  std::unordered_map<uint32_t, Stack> known_;
};

}  // namespace cudaclean
