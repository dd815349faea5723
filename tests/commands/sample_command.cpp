// A command with each kind of declaration, linked with the real ones as a new command would be.
#include <cstdio>

#include "commands/command.h"

namespace cudaclean {
namespace {

class Sample : public Command {
  void declare(Options& options) override {
    options.text("side", "left|right", side_, "The first word");
    options.text("source", "JOB|FILE", source_, "The second word");
    options.text("-s,--shape", "round|square", shape_, R"(.5 of C:\new, 'a' "b" `c` ~d ^e [f])");
    options.hidden("--secret-text", text_);
    options.hidden("--secret-flag", flag_);
  }

  int run() override {
    std::printf("%s,%s,%s,%d\n", side_.c_str(), source_.c_str(), text_.c_str(), flag_ ? 1 : 0);
    return kFine;
  }

  std::string side_;
  std::string source_;
  std::string shape_;
  std::string text_;
  bool flag_ = false;
};

const bool sample_registered =
    register_command({80, "sample", "Print what it was given", "cudaclean sample left 'a b'"},
                     std::make_unique<Sample>());

}  // namespace
}  // namespace cudaclean
