// Which paths are a GPU's device files. Shared by the shim and the tools.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cudaclean {

// Works on the paths that the kernel shows in /proc, and so never has to stat a file that may lie
// on a hung network mount.
class DevicePaths {
 public:
  DevicePaths() = default;
  explicit DevicePaths(const std::string& folder);

  // The entry's name, such as "nvidia0"; empty for any other file. Allocates nothing.
  std::string_view name_of(std::string_view path) const;

  // False where the driver is reached in another way, as on WSL2.
  bool any() const { return any_; }

 private:
  struct Link {
    std::string target;
    std::string name;
  };
  std::string folder_;  // ends in '/'
  std::vector<Link> links_;
  bool any_ = false;
};

}  // namespace cudaclean
