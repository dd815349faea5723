// The driver calls that free what the program left.
#pragma once

#include "ledger_format.h"

namespace cudaclean::ending {

// The GPU must be idle and a context current. The program's threads must stay outside our wrappers,
// as the tracker is read without its lock. Later exit handlers may still read host memory.
ledger::Release tear_down(bool spare_host_memory);

}  // namespace cudaclean::ending
