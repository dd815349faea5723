// Makes forked children let go of the GPU, which they cannot use anyway.
#pragma once

namespace cudaclean::forks {

void guard_forks();

}  // namespace cudaclean::forks
