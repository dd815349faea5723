#include "diagnose/check.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "diagnose/growth.h"
#include "diagnose/memory_findings.h"
#include "diagnose/shortage.h"
#include "diagnose/tensor_growth.h"
#include "files.h"
#include "observe/frameworks.h"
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

std::string key_of(std::string_view kind, const Frame& frame) {
  std::string key =
      fmt::format("{} in {} of {}", kind, frame.function.empty() ? "?" : frame.function,
                  file_name(frame.file.empty() ? frame.module : frame.file));
  // A stray byte in a name would not come back from a JSON baseline as it went in.
  std::ranges::replace_if(
      key, [](char byte) { return (byte & 0x80) != 0; }, '?');
  return key;
}

// A tensor's stack has no native frames. So a pattern that names them counts if it covers the
// pool's segments from the same line, or all of them.
bool covers(const Suppression& suppression, const Process& process, const Stack& tensors) {
  if (suppression.matches(tensors)) return true;
  const std::string place = place_of(blamed_frame(tensors));
  size_t segments = 0;
  size_t covered = 0;
  for (const auto& [ref, site] : process.sites) {
    if (!is_seen_pool(process, site)) continue;
    Stack native = process.stack(site.stack);
    const bool same_line = place_of(blamed_frame(native)) == place;
    std::erase_if(native, [](const Frame& frame) { return frame.python; });
    const bool matches = suppression.matches(native);
    if (matches && same_line) return true;
    ++segments;
    covered += matches ? 1 : 0;
  }
  return segments > 0 && covered == segments;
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

// The stack with the largest share of the peak: a line of tensors, if those outweigh the rest.
Ref largest_at_peak(const Process& process) {
  std::pair<uint64_t, Ref> largest;
  for (const auto& [ref, site] : process.sites) {
    if (account_of(site.kind) == Account::kDevice && !is_seen_pool(process, site))
      largest = std::max(largest, {site.bytes_at_peak, site.stack});
  }
  Routes routes(process);
  for (const TensorLine& line : group_by_line(routes, shares_of(process, share_of_peak), false))
    largest = std::max(largest, {line.amount.bytes, line.largest->stack});
  return largest.second;
}

class Judge {
 public:
  explicit Judge(const CheckRules& rules) : rules_(rules) {}

  void judge_process(const Process& process, bool had_its_chance_to_free) {
    if (!process.is_whole()) {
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
      if (!finding && !is_seen_pool(process, *line.sites.front()))
        finding = growth_of(process, line, work);
      if (finding) {
        (line.suppression != nullptr ? report_.suppressed : report_.findings).push_back(*finding);
        used_.insert(line.suppression);
      } else if (judged_by_growth) {
        for (const Site* site : line.sites)
          report_.cached_bytes += site->live_bytes + site->swept_bytes;
      }
    }
    report_.unseen_pools.merge(unseen_pools(process));
    judge_tensors(process);
  }

  CheckReport finish(std::span<const Process> processes, std::span<const Outliver> outlivers) {
    std::ranges::stable_sort(report_.findings, std::greater(), &CheckFinding::bytes);
    report_.findings.insert(report_.findings.begin(), of_tensors_.begin(), of_tensors_.end());
    if (rules_.baseline) set_aside_known(*rules_.baseline);
    report_.findings.insert(report_.findings.end(), shortages_.begin(), shortages_.end());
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

  void judge_tensors(const Process& process) {
    Routes routes(process);
    std::map<const Suppression*, std::vector<Pile>> piles;
    for (const Pile& pile : find_piles(process, routes, rules_.warm_up)) {
      const auto found = std::ranges::find_if(rules_.suppressions, [&](const Suppression& one) {
        return covers(one, process, process.python_stack(pile.site->stack));
      });
      piles[found != rules_.suppressions.end() ? &*found : nullptr].push_back(pile);
    }
    const std::optional<Finding> shortage =
        rules_.command_failed ? out_of_memory_finding(process, routes) : std::nullopt;
    if (shortage) shortages_.push_back({*shortage});
    for (const auto& [suppression, some] : piles) {
      std::vector<Finding> findings = growth_findings(process, routes, some, kRoseToTheEnd);
      if (shortage) drop_growth_beside(*shortage, findings);
      for (const Finding& finding : findings) {
        if (finding.bytes < rules_.min_growth_bytes) continue;
        const Stack stack = finding.stack < kTensorRefs ? process.stack(finding.stack)
                                                        : process.python_stack(finding.stack);
        (suppression != nullptr ? report_.suppressed : of_tensors_)
            .push_back({finding, key_of(finding.kind, blamed_frame(stack))});
        used_.insert(suppression);
      }
    }
  }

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
    return {{kind, process.pid, place_of(frame), &process, largest.stack}, key_of(kind, frame)};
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

  std::optional<CheckFinding> growth_of(const Process& process, const Line& line,
                                        const WorkPeriod& work) const {
    const std::optional<Growth> growth = find_growth(line.sites, work);
    if (!growth) return std::nullopt;
    CheckFinding finding = begin_finding(
        "growth", process, **std::ranges::max_element(line.sites, {}, &Site::high_bytes));
    for (const Site* site : line.sites) finding.bytes += site->high_bytes;
    if (finding.bytes < rules_.min_growth_bytes) return std::nullopt;
    finding.count = growth->rises;
    finding.message = fmt::format(
        "memory allocated at {}{} grew to {} in {} steps, {} of them after warm-up",
        finding.message, line.cache.empty() ? "" : fmt::format(" through {}", line.cache),
        format_size(finding.bytes), growth->rises, growth->late_rises);
    return finding;
  }

  void set_aside_known(const Baseline& baseline) {
    std::map<std::string, uint64_t> allowed = baseline.bytes_by_key;
    // The lines of a baseline from before tensors need not be the tensors' own, so its growth is
    // allowed as one sum.
    const std::string any_growth = "growth in ";
    const auto name_of = [&](const CheckFinding& finding) {
      return finding.gpu != ledger::kNoGpu && !baseline.judged_tensors ? any_growth : finding.key;
    };
    for (const auto& [key, bytes] : baseline.bytes_by_key) {
      if (key.starts_with(any_growth)) allowed[any_growth] += bytes;
    }
    std::map<std::string, uint64_t> found;
    for (const CheckFinding& finding : report_.findings) found[name_of(finding)] += finding.bytes;
    std::erase_if(report_.findings, [&](CheckFinding& finding) {
      const auto known = allowed.find(name_of(finding));
      if (known == allowed.end()) return false;
      if (found[known->first] > known->second + rules_.slack_bytes) {
        finding.message += fmt::format("; the baseline has {}", format_size(known->second));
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
    const std::string message =
        fmt::format("the job held {} on one GPU, {} more than the {} that {} allows",
                    format_size(report_.peak_bytes), format_size(report_.peak_bytes - limit),
                    format_size(limit), source);
    report_.findings.push_back(
        {{"peak", process.pid, message, &process, largest_at_peak(process), report_.peak_bytes}});
  }

  const CheckRules& rules_;
  CheckReport report_;
  std::vector<CheckFinding> of_tensors_;  // these keep their order
  std::vector<CheckFinding> shortages_;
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
