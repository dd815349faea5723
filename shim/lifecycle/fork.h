// Makes forked children let go of the GPU, which they cannot use anyway.
#pragma once

namespace cudaclean::lifecycle {

void guard_forks();

}  // namespace cudaclean::lifecycle
