// Files that commands write.
#pragma once

#include <string>
#include <string_view>

namespace cudaclean {

// Replaces the file only once the new one is whole, keeping its mode and following a link to it.
// A pipe or a device is simply written to. Throws on failure.
void write_output_file(const std::string& path, std::string_view content);

// Throws now if write_output_file() is sure to fail, so that no long job is run in vain.
void expect_writable(const std::string& path);

}  // namespace cudaclean
