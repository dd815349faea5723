#include "check/check.h"

#include <algorithm>

#include "check/job_peak.h"
#include "check/peak_change.h"
#include "memory/keepers.h"
#include "memory/memory_findings.h"
#include "memory/roles.h"
#include "memory/step_room.h"

namespace cudaclean {
namespace {

// A tensor's stack has no native frames. So a pattern that names them counts if it covers the
// pool's segments from the same line, or all of them.
bool covers(const Suppression& suppression, const Profile& profile, const Sample& sample) {
  const Ledger& ledger = profile.ledger();
  if (!sample.is_tensor()) return suppression.matches(ledger.stack(sample.stack));
  if (suppression.matches(ledger.python_stack(sample.stack))) return true;
  size_t segments = 0;
  size_t covered = 0;
  for (const Sample& other : profile.samples()) {
    if (!other.holds_tensors) continue;
    const bool matches = std::ranges::any_of(ledger.stack(other.stack), [&](const Frame& frame) {
      return !frame.python && suppression.matches(frame);
    });
    if (matches && other.own == sample.own) return true;
    ++segments;
    covered += matches ? 1 : 0;
  }
  return segments > 0 && covered == segments;
}

// The stack with the largest share of the peak.
Ref largest_at_peak(const Ledger& ledger) {
  const Profile profile(ledger);
  const std::vector<Line> lines = lines_at_peak(profile);
  return lines.empty() ? 0 : lines.front().largest().stack;
}

class Judge {
 public:
  Judge(const CheckRules& rules, const SourceText& source_text)
      : rules_(rules), source_text_(source_text) {}

  void judge_process(const Ledger& ledger, bool had_its_chance_to_free) {
    const Profile profile(ledger);
    const MemoryFindings all(profile, {had_its_chance_to_free, rules_.strict, rules_.warm_up});
    std::map<const Suppression*, std::set<const Sample*>> suspects;
    for (const Sample* sample : all.suspects()) {
      const auto found = std::ranges::find_if(rules_.suppressions, [&](const Suppression& one) {
        return covers(one, profile, *sample);
      });
      suspects[found != rules_.suppressions.end() ? &*found : nullptr].insert(sample);
    }
    for (const auto& group : suspects) {
      for (const Finding& finding :
           all.of([&](const Sample& one) { return group.second.contains(&one); })) {
        if (finding.as<Growth>() != nullptr && finding.amount.bytes < rules_.min_growth_bytes)
          continue;
        (group.first != nullptr ? report_.suppressed : report_.findings).push_back(finding);
        used_.insert(group.first);
      }
    }
    if (const auto& ran_out = all.ran_out(); ran_out && rules_.command_failed)
      failures_.push_back(*ran_out);
    add_totals(profile);
    report_.peaks[&ledger] = peak_of(profile, source_text_);
  }

  CheckReport finish(std::span<const Ledger> ledgers, const Survivors& survivors) {
    std::vector<Finding>& findings = report_.findings;
    if (rules_.baseline) set_aside_known(*rules_.baseline);
    join_by_keeper(findings);  // only now, as a baseline knows each line
    std::ranges::copy_if(findings, std::back_inserter(report_.warnings), &Finding::is_warning);
    std::erase_if(findings, std::mem_fn(&Finding::is_warning));
    findings.insert(findings.end(), failures_.begin(), failures_.end());
    for (const auto& [pid, command] : survivors)
      findings.push_back(
          {LeftHolder{command, std::ranges::count(ledgers, pid, &Ledger::pid) > 0}, pid});
    judge_peak(peak_on_one_gpu(ledgers));
    for (const Suppression& suppression : rules_.suppressions) {
      if (!used_.contains(&suppression)) report_.unused_suppressions.push_back(suppression);
    }
    return std::move(report_);
  }

 private:
  void add_totals(const Profile& profile) {
    const Ledger& ledger = profile.ledger();
    if (!ledger.is_whole()) report_.incomplete.push_back(ledger.pid);
    report_.unseen_pools.insert(profile.unseen_pools().begin(), profile.unseen_pools().end());
    if (!profile.unseen_pools().empty() && !ledger.has(ledger::kTensorsOff))
      report_.tensors_were_off = false;
    uint64_t kept = 0;
    for (const Sample& sample : profile.samples()) {
      if (rules_.strict || sample.asked_by_user) continue;
      if (sample.is_in(ledger::Account::kDevice)) kept += sample.unfreed().bytes;
      if (sample.is_in(ledger::Account::kHost)) report_.pinned_bytes += sample.unfreed().bytes;
    }
    report_.uses[&ledger] = {roles_at(profile, Moment::kNow), roles_at(profile, Moment::kPeak),
                             step_room(profile)};
    const uint64_t in_tensors = ledger.tensors ? ledger.tensors->total.live_bytes : 0;
    report_.tensor_bytes += in_tensors;
    report_.cached_bytes += gain(in_tensors, kept);
  }

  void set_aside_known(const Baseline& baseline) {
    std::map<std::string, uint64_t> found;
    for (const Finding& finding : report_.findings)
      found[baseline.entry_for(finding)] += finding.amount.bytes;
    std::erase_if(report_.findings, [&](Finding& finding) {
      const auto known = baseline.bytes_by_key.find(baseline.entry_for(finding));
      if (known == baseline.bytes_by_key.end()) return false;
      if (found[known->first] > known->second + rules_.slack_bytes.value_or(0)) {
        finding.baseline_bytes = known->second;
        return false;
      }
      report_.known.push_back(finding);
      return true;
    });
  }

  void judge_peak(const JobPeak& job) {
    std::vector<const Peak*> peaks;
    peaks.reserve(job.holders.size());
    for (const Ledger* holder : job.holders) peaks.push_back(&report_.peaks.at(holder));
    report_.peak = joined_peak(peaks, job.bytes);
    if (job.holders.empty()) return;
    const Ledger& largest = **std::ranges::max_element(
        job.holders, {}, [](const Ledger* one) { return one->total().peak_bytes; });
    const auto add = [&](const PeakTooHigh& peak, const Ledger& ledger, Ref stack) {
      report_.findings.push_back({peak, ledger.pid, &ledger, stack, {job.bytes, 0}});
    };
    if (rules_.max_peak && job.bytes > *rules_.max_peak)
      add({*rules_.max_peak}, largest, largest_at_peak(largest));
    if (!rules_.baseline) return;
    const uint64_t limit = rules_.baseline->peak.bytes + rules_.slack_bytes.value_or(0);
    if (job.bytes <= limit) return;
    const auto change =
        std::make_shared<const PeakChange>(compare_peaks(rules_.baseline->peak, report_.peak));
    // The largest line may be as it always was, so only a line that grew is named.
    const Share* grown = grown_share(*change);
    add({limit, change}, grown != nullptr ? *grown->ledger : largest,
        grown != nullptr ? grown->stack : 0);
  }

  const CheckRules& rules_;
  const SourceText& source_text_;
  CheckReport report_;
  std::vector<Finding> failures_;
  std::set<const Suppression*> used_;
};

}  // namespace

CheckReport judge_job(std::span<const Ledger> ledgers, const Survivors& survivors,
                      const CheckRules& rules, const SourceText& source_text) {
  Judge judge(rules, source_text);
  for (const Ledger& ledger : ledgers) judge.judge_process(ledger, !survivors.contains(ledger.pid));
  return judge.finish(ledgers, survivors);
}

}  // namespace cudaclean
