#include <fmt/core.h>

#include "commands/command.h"
#include "job/find_shim.h"

namespace cudaclean {
namespace {

class LibraryPath : public Command {
  void declare(Options& /*options*/) override {}

  int run() override {
    fmt::print("{}\n", preload_list("", find_shim()));
    return kFine;
  }
};

const bool library_path_registered =
    register_command({910, "library-path", "Print the shim's path, in a form that LD_PRELOAD takes",
                      "LD_PRELOAD=$(cudaclean library-path) python train.py"},
                     std::make_unique<LibraryPath>());

}  // namespace
}  // namespace cudaclean
