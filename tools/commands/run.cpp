#include <sys/wait.h>

#include <csignal>

#include "commands/command.h"
#include "job/supervise.h"

namespace cudaclean {
namespace {

class Run : public Command {
  void declare(Options& options) override {
    options.time("--grace", request_.grace,
                 "Time that the job gets after a signal (default: no limit), and before SIGKILL "
                 "(default 2m with a handler, else 10s)");
    options.time("--timeout", request_.timeout,
                 "End the job after this long, and exit with 124 (0: no limit)");
    options.time("--release-wait", request_.release_wait, kReleaseWaitHelp);
    options.large_size("--wait-for", request_.wait_for, "Start only when a GPU has this much free");
    options.command(request_.command);
  }

  int run() override {
    const JobResult result = supervise(request_);
    tell_result(request_, result);
    // After Ctrl-C a shell goes on with its loop or script, unless the command died of the signal.
    if (result.status() == 128 + SIGINT && !(result.wait_status && WIFEXITED(*result.wait_status)))
      std::raise(SIGINT);
    return result.status();
  }

  JobRequest request_;
};

const bool run_registered = register_command(
    {20, "run", "Run a command as one job, and return only when it has let go of the GPU",
     "cudaclean run --timeout 2h -- torchrun --nproc-per-node 8 train.py"},
    std::make_unique<Run>());

}  // namespace
}  // namespace cudaclean
