// This process's descriptors and mappings of the GPU's device files.
#pragma once

#include <span>

#include "support/loaded_objects.h"

namespace cudaclean::forks {

void learn_device_files();

// Tells NVML's descriptors from CUDA's, by who opened them. Called after every open().
void note_open(int descriptor, const char* path, const void* caller);

// Forked children may need an exported memory handle, so it is left to them.
void note_exported_handle(int descriptor);

// posix_spawn and vfork run no fork handler, so only this flag keeps the files from their child.
void close_device_files_on_exec();

struct DroppedDescriptors {
  bool all = false;
  // An exported handle, InfiniBand's files or a dma-buf, each of which can keep GPU memory too.
  bool others_may_hold = false;
};

// These two run in a forked child: they allocate nothing and take no lock. The second gives false
// if any may be left.
DroppedDescriptors drop_device_descriptors();
bool drop_device_mappings(std::span<const AddressRange> host_memory);

}  // namespace cudaclean::forks
