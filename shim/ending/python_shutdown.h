// Sees Python's shutdown begin, long before it calls exit(). It only reads: no GIL, no callback.
#pragma once

namespace cudaclean::ending {

// Takes the loader's lock.
void find_python();
bool is_python();

// Keeps Ending::exiting_ns. Called regularly, by one thread.
void follow_python_shutdown();

// Takes the GIL, and so may never return. Only on a spare thread of a process that is being ended.
void flush_python_streams();

}  // namespace cudaclean::ending
