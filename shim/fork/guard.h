// Makes forked children let go of the GPU, which they cannot use anyway.
#pragma once

namespace cudaclean::forks {

void guard_forks();

// In a forked child: whether nothing that it has can keep its parent's GPU memory.
bool has_let_go();

// False only if no other process can have our device files. Safe in signal handlers.
bool a_child_may_hold();

}  // namespace cudaclean::forks
