#include <fmt/core.h>

#include <filesystem>
#include <stdexcept>

#include "commands/command.h"

namespace cudaclean {
namespace {

class ManualPath : public Command {
  void declare(Options& /*options*/) override {}

  int run() override {
    const auto programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    const auto manual = (programs / CUDACLEAN_MANUAL_FROM_PROGRAM).lexically_normal();
    if (!std::filesystem::exists(manual / "README.md")) {
      throw std::runtime_error(fmt::format(
          "the manual is not installed in {}. It is README.md and docs/ in cudaclean's source",
          manual.string()));
    }
    fmt::print("{}\n", manual.string());
    return kFine;
  }
};

const bool manual_path_registered = register_command(
    {915, "manual-path", "Print the folder of the manual, which starts at README.md",
     "less \"$(cudaclean manual-path)/README.md\""},
    std::make_unique<ManualPath>());

}  // namespace
}  // namespace cudaclean
