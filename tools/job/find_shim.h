// Where the shim is, and how to preload it.
#pragma once

#include <string>
#include <string_view>

namespace cudaclean {

// CUDACLEAN_LIBRARY, or the shim that was built or installed with this program. Throws if there is
// none.
std::string find_shim();

// A value for LD_PRELOAD: the libraries of `others`, in their order, and then the shim, once.
std::string preload_list(std::string_view others, const std::string& shim);

}  // namespace cudaclean
