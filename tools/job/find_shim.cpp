#include "job/find_shim.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <climits>
#include <stdexcept>

#include "files.h"
#include "ledger_folder.h"
#include "ledger_format.h"
#include "observe/ledger_folders.h"

namespace cudaclean {
namespace {

// The loader splits at spaces and colons, expands $LIB and the like, and has no quoting.
bool loader_takes(std::string_view path) { return path.find_first_of(" :$") == std::string::npos; }

// Empty if there is no such file.
std::string resolved(const std::string& path) {
  char full[PATH_MAX];
  return realpath(path.c_str(), full) != nullptr ? full : "";
}

bool is_readable_file(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         access(path.c_str(), R_OK) == 0;
}

// The link stays, because processes of the job may outlive us and start others.
std::string plain_link_to(const std::string& shim) {
  const std::string user = std::to_string(geteuid());
  for (const std::string& path :
       {own_ledger_folder(), ledger::kDefaultFolderPrefix + user, "/tmp/cudaclean-" + user}) {
    std::string problem;
    if (!path.starts_with('/') || !loader_takes(path)) continue;
    const Descriptor folder = ledger::open_folder(path, problem);
    // Whoever could replace the link could run code in the job.
    struct stat status {};
    if (fstat(folder.get(), &status) != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) continue;
    if (lstat(path.c_str(), &status) != 0 || status.st_uid != geteuid()) continue;
    std::string link = fmt::format("{}/libcudaclean.so.{:x}", path, std::hash<std::string>()(shim));
    if (symlink(shim.c_str(), link.c_str()) == 0 || resolved(link) == shim) return link;
  }
  throw std::runtime_error(fmt::format(
      "LD_PRELOAD cannot take the path \"{}\", and there is no private folder for a link to it. "
      "Copy it to a path with no space, colon or $, and set CUDACLEAN_LIBRARY",
      shim));
}

}  // namespace

std::string find_shim() {
  if (const char* given = std::getenv("CUDACLEAN_LIBRARY"); given != nullptr && *given != '\0') {
    if (is_readable_file(given)) return resolved(given);
    throw std::runtime_error(fmt::format("CUDACLEAN_LIBRARY: cannot read \"{}\"", given));
  }
  const std::string program = resolved("/proc/self/exe");
  const std::string folder = program.substr(0, program.rfind('/'));
  utsname system{};
  uname(&system);
  const std::string multiarch = fmt::format("lib/{}-linux-gnu", std::string_view(system.machine));
  for (const char* libraries : {"lib", multiarch.c_str(), "lib64"}) {
    const std::string path = fmt::format("{}/../{}/libcudaclean.so", folder, libraries);
    if (is_readable_file(path)) return resolved(path);
  }
  throw std::runtime_error(fmt::format(
      "cannot find libcudaclean.so in {}/../lib. Set CUDACLEAN_LIBRARY to its path", folder));
}

std::string preload_list(std::string_view others, const std::string& shim) {
  std::string words(others);
  std::ranges::replace(words, ' ', ':');
  std::string list;
  for (std::string_view rest = words; !rest.empty();) {
    const std::string_view library = take_until(rest, ':');
    const std::string_view name = file_name(library);
    if (!name.empty() && !name.starts_with("libcudaclean.so")) list.append(library).append(":");
  }
  return list + (loader_takes(shim) ? shim : plain_link_to(shim));
}

}  // namespace cudaclean
