#include "render/check.h"

#include <fmt/format.h>

#include <algorithm>

#include "act/output_file.h"
#include "clock.h"
#include "commands/command.h"
#include "commands/source_text.h"
#include "job/ledgers.h"
#include "job/supervise.h"
#include "observe/user_file.h"
#include "render/finding.h"
#include "render/text.h"

namespace cudaclean {
namespace {

class Check : public Command {
  void declare(Options& options) override {
    options.flag("--strict", rules_.strict,
                 "Count what frameworks leave in their caches as leaks too");
    options.size("--max-peak", rules_.max_peak, "Fail if the job holds more than this on one GPU");
    options.time("--warm-up", rules_.warm_up,
                 "How long memory may grow, from each process's first allocation");
    options.size("--min-growth", rules_.min_growth_bytes,
                 "Let a growing line pass if it keeps less than this");
    options.texts("--suppressions", "FILE", suppression_files_, "A file of leak:PATTERN lines");
    options.text("--baseline", "FILE", baseline_file_,
                 "Accept this run's leaks, and fail on more or on a higher peak");
    options.size("--slack", rules_.slack_bytes,
                 "Allow this much above each figure of the baseline");
    options.text("--save-baseline", "FILE", new_baseline_file_,
                 "Accept this run's leaks and peak, and save them");
    options.text("--junit", "FILE", junit_file_, "Write a JUnit report");
    options.text("--json-out", "FILE", json_file_, "Write a JSON report");
    options.flag("--json", json_, "Write JSON, and send the command's output to standard error");
    options.flag("--native", native_, "Show every frame, C++ and frameworks' too");
    options.time("--timeout", request_.timeout, "End the command after this long (0: no limit)");
    options.time("--grace", request_.grace, kGraceHelp);
    options.command(request_.command);
  }

  int run() override {
    read_rules();
    for (const std::string& path : {new_baseline_file_, junit_file_, json_file_})
      expect_writable(path);
    request_.tag = new_job_tag();
    const JobLedgers ledgers(request_.tag);
    request_.environment = {{"CUDACLEAN_DIR", ledgers.folder()},
                            {"CUDACLEAN_STACKS", "all"},
                            {"CUDACLEAN_CHECK", ledgers.job_path()}};
    if (!request_.variable("CUDACLEAN_CUPY")) request_.environment["CUDACLEAN_CUPY"] = "on";
    request_.unseen_file = ledgers.lost_file();
    const bool chose_for_jax = choose_jax_allocator();
    const uint64_t started = now_ns();
    const JobResult job = run_job();

    Snapshot snapshot = observe({.job = request_.tag, .ask_nvml = false, .scan_holders = false});
    rules_.command_failed = job.status() != 0;
    // Patterns and JSON have the names of all frames.
    const bool needs_all = native_ || json_ || !json_file_.empty() || !rules_.suppressions.empty();
    Symbols symbols(needs_all ? Symbols::Names::kAll : Symbols::Names::kNeeded);
    for (Ledger& ledger : snapshot.ledgers) symbols.resolve_stacks(ledger);
    Survivors survivors;
    for (const Survivor& survivor : job.survivors) {
      if (survivor.held_gpu && !survivor.is_command) survivors[survivor.pid] = survivor.command;
    }
    const auto judge = [&] {
      return judge_job(snapshot.ledgers, survivors, rules_, source_text_by(symbols));
    };
    CheckRun run{fmt::to_string(fmt::join(request_.command, " ")), job.status(),
                 static_cast<double>(now_ns() - started) / 1e9, snapshot, judge()};
    std::vector<std::string>& blind = run.blind;
    explain_gaps(run);
    // With a ledger lost or unread, having none does not mean that nothing used CUDA.
    const std::vector<std::string> missing = ledgers.missing();
    blind.insert(blind.end(), missing.begin(), missing.end());
    if (snapshot.ledgers.empty() && missing.empty() && snapshot.problems.empty())
      blind.emplace_back(
          "no process of the command initialised CUDA under the shim. See that it finds a GPU");
    if (ledgers.were_removed())
      blind.push_back(ledgers.folder() + " was emptied while the command ran");
    for (const Problem& problem : snapshot.problems)
      blind.push_back(problem.file + ": " + problem.message);
    if (job.start_error != 0) blind.clear();

    if (!new_baseline_file_.empty() && blind.empty() && run.command_status == 0) {
      const std::string text = baseline_json(run.report);
      write_output_file(new_baseline_file_, text);
      rules_.baseline = parse_baseline(text, new_baseline_file_);
      run.report = judge();
    }
    if (chose_for_jax) note_jax_allocator(run);
    run.frames = native_ ? Frames::kAll : Frames::kFolded;
    for (const auto* findings :
         {&run.report.findings, &run.report.warnings, &run.report.known, &run.report.suppressed})
      resolve_stacks(*findings, symbols);
    return report(run);
  }

  // JAX's own pool cannot be seen into. With this allocator each buffer is a call of the driver.
  bool choose_jax_allocator() {
    if (request_.variable("XLA_PYTHON_CLIENT_ALLOCATOR")) return false;
    request_.environment["XLA_PYTHON_CLIENT_ALLOCATOR"] = "cuda_async";
    if (!request_.variable("XLA_PYTHON_CLIENT_PREALLOCATE"))
      request_.environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false";
    return true;
  }

  static void note_jax_allocator(CheckRun& run) {
    if (std::ranges::any_of(run.snapshot.ledgers, [](const Ledger& ledger) {
          return ledger.tensors && ledger.tensors->sees(row_of(Framework::kJax));
        })) {
      run.notes.emplace_back(
          "JAX ran with XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async, which check set to see its "
          "buffers.");
    }
  }

  void read_rules() {
    for (const std::string& file : suppression_files_) {
      for (Suppression& one : parse_suppressions(read_user_file(file, kMostSuppressionBytes), file))
        rules_.suppressions.push_back(std::move(one));
    }
    if (!baseline_file_.empty())
      rules_.baseline =
          parse_baseline(read_user_file(baseline_file_, kMostBaselineBytes), baseline_file_);
  }

  JobResult run_job() const {
    const Descriptor output(json_ ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3) : -1);
    if (output) dup2(STDERR_FILENO, STDOUT_FILENO);
    JobResult job = supervise(request_);
    if (output) dup2(output.get(), STDOUT_FILENO);
    tell_result(request_, job);
    return job;
  }

  int report(const CheckRun& run) const {
    for (const std::string& cause : run.blind) tell(cause);
    fmt::print("{}", json_ ? check_json(run) : check_text(run));
    if (!json_file_.empty()) write_output_file(json_file_, check_json(run));
    if (!junit_file_.empty()) write_output_file(junit_file_, check_junit(run));
    switch (run.result()) {
      case CheckRun::Result::kPassed: return kFine;
      case CheckRun::Result::kFailed: return kFindings;
      case CheckRun::Result::kCouldNotTell: return kCouldNotTell;
      case CheckRun::Result::kCommandFailed: break;
    }
    return run.command_status;
  }

  JobRequest request_;
  CheckRules rules_;
  std::vector<std::string> suppression_files_;
  std::string baseline_file_;
  std::string new_baseline_file_;
  std::string junit_file_;
  std::string json_file_;
  bool json_ = false;
  bool native_ = false;
};

const bool check_registered =
    register_command({50, "check", "Run a command, and fail if it leaks GPU memory",
                      "cudaclean check --max-peak 8GiB --junit gpu.xml -- python train.py"},
                     std::make_unique<Check>());

}  // namespace
}  // namespace cudaclean
