// The thread that ends a worker with its launcher, and an exit that overruns its deadline. A
// process with neither a launcher nor a deadline does not get it.
#pragma once

namespace cudaclean::ending {

// When CUDA has come up, and again in each forked child.
void start_watcher();

}  // namespace cudaclean::ending
