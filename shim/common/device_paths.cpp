#include "device_paths.h"

#include <climits>
#include <cstdlib>

#include "files.h"
#include "proc_text.h"

namespace cudaclean {
namespace {

constexpr std::string_view kPrefix = "nvidia";

std::string resolved(const std::string& path) {
  std::string buffer(PATH_MAX, '\0');
  return realpath(path.c_str(), buffer.data()) != nullptr ? buffer.c_str() : path;
}

}  // namespace

DevicePaths::DevicePaths(const std::string& folder) : folder_(resolved(folder)) {
  if (!folder_.ends_with('/')) folder_ += '/';
  for_each_entry(Descriptor::open(folder_.c_str(), O_RDONLY | O_DIRECTORY), [&](const char* name) {
    if (!std::string_view(name).starts_with(kPrefix)) return;
    any_ = true;
    std::string target = resolved(folder_ + name);
    // Container runtimes hide a GPU by linking its name to /dev/null, which everyone has open.
    if (target != folder_ + name && target != "/dev/null") {
      links_.push_back({std::move(target), name});
    }
  });
}

std::string_view DevicePaths::name_of(std::string_view path) const {
  path = without_deleted_mark(path);
  for (const Link& link : links_) {
    if (link.target == path) return link.name;
  }
  if (folder_.empty() || !path.starts_with(folder_)) return {};
  path.remove_prefix(folder_.size());
  const bool is_device = path.starts_with(kPrefix) && path.find('/') == std::string_view::npos;
  return is_device ? path : std::string_view();
}

}  // namespace cudaclean
