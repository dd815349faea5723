#include "diagnose/check.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "diagnose/frameworks.h"
#include "diagnose/growth.h"
#include "files.h"
#include "units.h"

namespace cudaclean {
namespace {

using ledger::Account;
using ledger::Site;

const Frame& blamed_frame(const Stack& stack) {
  static const Frame unknown;
  const Frame* own = user_frame(stack);
  return own != nullptr ? *own : stack.empty() ? unknown : stack.front();
}

std::string place_of(const Frame& frame) {
  if (!frame.file.empty()) return fmt::format("{}:{}", frame.file, frame.line);
  return frame.module.empty() ? "an unknown place"
                              : fmt::format("{}+{:#x}", frame.module, frame.address);
}

// The sites that lead back to one line of the user's.
struct Line {
  std::vector<const Site*> sites;
  std::string_view cache;
  const Suppression* suppression = nullptr;
};

WorkPeriod work_of(const Process& process, const CheckRules& rules) {
  const ledger::Ending& ending = process.header.ending;
  WorkPeriod work{UINT64_MAX, ending.exiting_ns != 0 ? ending.exiting_ns : ending.seen_ns, {}};
  for (const auto& [ref, site] : process.sites)
    work.start_ns = std::min(work.start_ns, site.first_ns);
  if (rules.warm_up)
    work.warm_until_ns = work.start_ns + static_cast<uint64_t>(rules.warm_up->count());
  return work;
}

class Judge {
 public:
  explicit Judge(const CheckRules& rules) : rules_(rules) {}

  void judge_process(const Process& process, bool had_its_chance_to_free) {
    if (!process.complete()) {
      report_.blind.push_back(fmt::format(
          "the ledger of pid {} is incomplete: its folder or the host's memory was full, or it "
          "has more distinct stacks than a ledger holds. Make room, or set CUDACLEAN_DIR",
          process.pid));
    }
    const WorkPeriod work = work_of(process, rules_);
    for (const auto& [place, line] : lines_of(process)) {
      const bool judged_by_growth = !line.cache.empty() && !rules_.strict;
      std::optional<CheckFinding> finding;
      if (!judged_by_growth && had_its_chance_to_free) finding = leak_of(process, line);
      if (!finding) finding = growth_of(process, line, work);
      if (finding) {
        (line.suppression != nullptr ? report_.suppressed : report_.findings).push_back(*finding);
        used_.insert(line.suppression);
      } else if (judged_by_growth) {
        for (const Site* site : line.sites)
          report_.cached_bytes += site->live_bytes + site->swept_bytes;
      }
    }
  }

  CheckReport finish(std::span<const Process> processes, std::span<const Outliver> outlivers) {
    std::ranges::stable_sort(report_.findings, std::greater(), &CheckFinding::bytes);
    if (rules_.baseline) set_aside_known();
    for (const Outliver& outliver : outlivers) {
      const bool has_own = std::ranges::count(processes, outliver.pid, &Process::pid) > 0;
      report_.findings.push_back(
          {{has_own ? "orphaned-context" : "inherited-holder", outliver.pid,
            fmt::format("\"{}\" (pid {}) still held the GPU when the command was over",
                        outliver.command, outliver.pid)}});
    }
    report_.peak_bytes = peak_on_one_gpu(processes);
    if (rules_.max_peak) judge_peak(processes, *rules_.max_peak, "--max-peak");
    if (rules_.baseline)
      judge_peak(processes, rules_.baseline->peak_bytes + rules_.slack_bytes, "the baseline");
    for (const Suppression& suppression : rules_.suppressions) {
      if (!used_.contains(&suppression)) report_.unused_suppressions.push_back(suppression);
    }
    if (processes.empty()) {
      report_.blind.emplace_back(
          "no process of the command initialised CUDA under the shim. See that it "
          "finds a GPU, and that nothing clears LD_PRELOAD or CUDACLEAN_*");
    }
    return std::move(report_);
  }

 private:
  using LineKey = std::tuple<std::string, std::string_view, Account, const Suppression*>;

  std::map<LineKey, Line> lines_of(const Process& process) const {
    std::map<LineKey, Line> lines;
    for (const auto& [ref, site] : process.sites) {
      if (account_of(site.kind) == Account::kImported) continue;
      const Stack& stack = process.stack(site.stack);
      const auto found = std::ranges::find_if(
          rules_.suppressions, [&](const Suppression& one) { return one.matches(stack); });
      const Suppression* suppression = found != rules_.suppressions.end() ? &*found : nullptr;
      const std::string_view cache = cache_owner(stack);
      Line& line = lines
                       .try_emplace({place_of(blamed_frame(stack)), cache, account_of(site.kind),
                                     suppression},
                                    Line{{}, cache, suppression})
                       .first->second;
      line.sites.push_back(&site);
    }
    return lines;
  }

  static CheckFinding begin_finding(const char* kind, const Process& process, const Site& largest) {
    const Frame& frame = blamed_frame(process.stack(largest.stack));
    CheckFinding finding{{kind, process.pid, "", &process, largest.stack}};
    finding.key = fmt::format("{} in {} of {}", kind, frame.function.empty() ? "?" : frame.function,
                              file_name(frame.file.empty() ? frame.module : frame.file));
    // A stray byte in a name would not come back from a JSON baseline as it went in.
    std::ranges::replace_if(
        finding.key, [](char byte) { return (byte & 0x80) != 0; }, '?');
    finding.message = place_of(frame);
    return finding;
  }

  static std::optional<CheckFinding> leak_of(const Process& process, const Line& line) {
    const Site& largest = **std::ranges::max_element(line.sites, {}, [](const Site* site) {
      return std::pair(site->live_bytes + site->swept_bytes, site->live_count + site->swept_count);
    });
    CheckFinding finding = begin_finding("leak", process, largest);
    uint64_t swept = 0;
    for (const Site* site : line.sites) {
      finding.bytes += site->live_bytes + site->swept_bytes;
      finding.count += site->live_count + site->swept_count;
      swept += site->swept_count;
    }
    if (finding.count == 0) return std::nullopt;
    finding.message = fmt::format(
        "{} of {} memory, in {} at {}, was {}", format_size(finding.bytes), name_of(largest.kind),
        counted(finding.count, "allocation"), finding.message,
        swept == finding.count ? "freed only by the end of its context" : "never freed");
    return finding;
  }

  static std::optional<CheckFinding> growth_of(const Process& process, Line line,
                                               const WorkPeriod& work) {
    std::erase_if(line.sites,
                  [&](const Site* site) { return is_loading_model(process.stack(site->stack)); });
    const std::optional<Growth> growth = find_growth(line.sites, work);
    if (!growth) return std::nullopt;
    CheckFinding finding = begin_finding(
        "growth", process, **std::ranges::max_element(line.sites, {}, &Site::high_bytes));
    for (const Site* site : line.sites) finding.bytes += site->high_bytes;
    finding.count = growth->rises;
    finding.message = fmt::format(
        "memory allocated at {}{} grew to {} in {} steps, {} of them after warm-up",
        finding.message, line.cache.empty() ? "" : fmt::format(" through {}", line.cache),
        format_size(finding.bytes), growth->rises, growth->late_rises);
    return finding;
  }

  void set_aside_known() {
    std::map<std::string, uint64_t> found;
    for (const CheckFinding& finding : report_.findings) found[finding.key] += finding.bytes;
    std::erase_if(report_.findings, [&](CheckFinding& finding) {
      const auto allowed = rules_.baseline->bytes_by_key.find(finding.key);
      if (allowed == rules_.baseline->bytes_by_key.end()) return false;
      if (found[finding.key] > allowed->second + rules_.slack_bytes) {
        finding.message += fmt::format("; the baseline has {}", format_size(allowed->second));
        return false;
      }
      report_.known.push_back(finding);
      return true;
    });
  }

  void judge_peak(std::span<const Process> processes, uint64_t limit, const char* source) {
    if (report_.peak_bytes <= limit) return;
    const Process& process = *std::ranges::max_element(
        processes, {}, [](const Process& one) { return one.total().peak_bytes; });
    const Site* largest = nullptr;
    for (const auto& [ref, site] : process.sites) {
      if (account_of(site.kind) == Account::kDevice &&
          (largest == nullptr || site.bytes_at_peak > largest->bytes_at_peak)) {
        largest = &site;
      }
    }
    const std::string message =
        fmt::format("the job held {} on one GPU, {} more than the {} that {} allows",
                    format_size(report_.peak_bytes), format_size(report_.peak_bytes - limit),
                    format_size(limit), source);
    report_.findings.push_back(
        {{"peak", process.pid, message, &process, largest != nullptr ? largest->stack : 0},
         "",
         report_.peak_bytes});
  }

  const CheckRules& rules_;
  CheckReport report_;
  std::set<const Suppression*> used_;
};

}  // namespace

CheckReport judge_job(std::span<const Process> processes, std::span<const Outliver> outlivers,
                      const CheckRules& rules) {
  Judge judge(rules);
  for (const Process& process : processes) {
    judge.judge_process(process, std::ranges::count(outlivers, process.pid, &Outliver::pid) == 0);
  }
  return judge.finish(processes, outlivers);
}

}  // namespace cudaclean
