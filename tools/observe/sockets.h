// The counters of another process's TCP sockets.
#pragma once

#include "traffic.h"

namespace cudaclean {

// A SocketReader. Where the kernel cannot be asked, as for a container's own network, all of that
// network's traffic stands for the process's.
size_t read_sockets_of(int pid, std::span<SocketCount> out);

}  // namespace cudaclean
