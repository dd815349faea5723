// The Python package has this command. It is declared here for the overview and for completion.
#include <stdexcept>

#include "commands/command.h"

namespace cudaclean {
namespace {

class InstallKernel : public Command {
  void declare(Options& options) override {
    options.text("--name", "NAME", unused_, "The kernel's name");
    options.text("--display-name", "TEXT", unused_, "What Jupyter shows for it");
    options.text("--prefix", "FOLDER", unused_, "Install under this prefix, not for the user");
    options.flag("--sys-prefix", unused_flag_, "Install in this Python environment");
  }

  int run() override {
    throw std::runtime_error(
        "install-kernel needs the pip package. Install cudaclean's wheel or source with the pip of "
        "the notebook's Python, then run: python -m cudaclean install-kernel");
  }

  std::string unused_;
  bool unused_flag_ = false;
};

const bool install_kernel_registered = register_command(
    {900, "install-kernel", "Install a Jupyter kernel that has the shim (needs the pip package)",
     "python -m cudaclean install-kernel"},
    std::make_unique<InstallKernel>());

}  // namespace
}  // namespace cudaclean
