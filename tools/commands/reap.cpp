#include "render/reap.h"

#include <fmt/core.h>

#include "commands/command.h"
#include "render/inspect.h"
#include "render/text.h"

namespace cudaclean {
namespace {

class Reap : public Command {
  void declare(Options& options) override {
    options.flag("-y,--yes", yes_, "End them; without this, only show them");
    options.pids("--pid", request_.pids, "Only this holder, even if its verdict is \"unsure\"");
    options.text("--gpu", "G", request_.gpu, "Only holders of this GPU: an index or a UUID");
    options.time("--grace", grace_, "Time between SIGTERM and SIGKILL (default 10s)");
    options.flag("--json", json_, "Write JSON");
  }

  int run() override {
    const Snapshot snapshot = observe();
    const ReapPlan plan = plan_reap(snapshot, judge_holders(snapshot), request_);
    tell_problems(snapshot.problems);
    for (const std::string& refusal : plan.refusals) tell(refusal);
    const bool refused = !plan.refusals.empty() || snapshot.tasks.empty();
    if (!json_ && !refused) fmt::print("{}", render_plan(snapshot, plan));
    std::fflush(stdout);

    std::optional<ReapResult> result;
    if (yes_ && !refused) {
      result = plan.targets.empty() ? ReapResult()
                                    : reap(snapshot, plan, grace_.value_or(kDefaultGrace));
    }
    if (json_) {
      fmt::print("{}", reap_json(snapshot, plan, result ? &*result : nullptr));
    } else if (!refused && !plan.targets.empty()) {
      fmt::print("{}", result ? render_result(plan, *result)
                              : "This was a dry run. To end them, add --yes.\n");
    }
    if (refused) return kCouldNotTell;
    return result && !result->still_holding.empty() ? kFindings : kFine;
  }

  ReapRequest request_;
  std::optional<std::chrono::nanoseconds> grace_;
  bool yes_ = false;
  bool json_ = false;
};

const bool registered =
    register_command({30, "reap", "Show abandoned holders of GPU memory and, with --yes, end them",
                      "cudaclean reap --gpu 0 --yes"},
                     std::make_unique<Reap>());

}  // namespace
}  // namespace cudaclean
