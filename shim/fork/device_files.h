// This process's descriptors and mappings of the GPU's device files.
#pragma once

#include <span>

#include "support/loaded_objects.h"

namespace cudaclean::forks {

void learn_device_files();

// Tells NVML's descriptors from CUDA's, by who opened them. Called after every open().
void note_open(int descriptor, const char* path, const void* caller);

// Whether forked children may need this descriptor: NVML's, and exported memory handles.
void leave_to_children(int descriptor, bool leave);

// posix_spawn and vfork run no fork handler, so only this flag keeps the files from their child.
void close_device_files_on_exec();

// These two run in a forked child: they allocate nothing and take no lock. False if any may be
// left.
bool drop_device_descriptors();
bool drop_device_mappings(std::span<const AddressRange> host_memory);

}  // namespace cudaclean::forks
