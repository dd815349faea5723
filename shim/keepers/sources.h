// The Python code of the search, which the build puts into the shim.
#pragma once

namespace cudaclean::keepers {

extern const char* const kLoader;   // keepers/load.py
extern const char* const kSources;  // what that takes

}  // namespace cudaclean::keepers
