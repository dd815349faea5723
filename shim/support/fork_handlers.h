#pragma once

extern "C" int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(), void* owner);

namespace cudaclean {

// pthread_atfork would name our library as their owner, and exit() would remove them. A later fork
// would then go unguarded, and glibc 2.36 aborts one that is under way on another thread.
inline void on_every_fork(void (*prepare)(), void (*parent)(), void (*child)()) {
  __register_atfork(prepare, parent, child, nullptr);
}

}  // namespace cudaclean
