#include "render/check.h"
#include "render/diff.h"
#include "render/json.h"
#include "render/roles.h"

namespace cudaclean {
namespace {

Json json_of(const Snapshot& snapshot, const std::vector<Finding>& findings) {
  Json all = Json::array();
  for (const Finding& finding : findings) {
    Json& entry = all.emplace_back(Json::object());
    if (const std::string key = key_of(finding); !key.empty()) entry["key"] = key;
    entry["bytes"] = finding.amount.bytes;
    entry["count"] = finding.amount.count;
    entry.update(cudaclean::json_of(snapshot, finding));
    if (const auto* peak = finding.as<PeakTooHigh>(); peak != nullptr && peak->since_baseline)
      entry["diff"] = json_of(*peak->since_baseline, {"the baseline", "this run"});
  }
  return all;
}

// Indented, but each line of the peak is one line of text, which keeps a baseline easy to review.
std::string baseline_text(const Json& value, size_t depth = 0) {
  constexpr size_t kDepthOfLines = 3;
  if (!value.is_structured() || value.empty() || depth == kDepthOfLines) return to_text(value);
  std::string text;
  for (const auto& item : value.items()) {
    text.append(text.empty() ? "\n" : ",\n").append(2 * depth + 2, ' ');
    if (value.is_object()) text += to_text(item.key()) + ": ";
    text += baseline_text(item.value(), depth + 1);
  }
  text.append("\n").append(2 * depth, ' ');
  return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

}  // namespace

std::string check_json(const CheckRun& run) {
  constexpr const char* kResults[] = {"passed", "failed", "could-not-tell", "command-failed"};
  const CheckReport& report = run.report;
  Json top{{"schema", kJsonSchema},
           {"result", kResults[static_cast<size_t>(run.result())]},
           {"command", run.command},
           {"command_status", run.command_status},
           {"peak_bytes", report.peak.bytes},
           {"tensor_bytes", report.tensor_bytes},
           {"cached_bytes", report.cached_bytes},
           {"pinned_bytes", report.pinned_bytes},
           {"could_not_tell", run.blind},
           {"judged_tensors", true},
           {"unseen_pools", Json::array()},
           {"notes", run.notes},
           {"findings", json_of(run.snapshot, report.findings)},
           {"warnings", json_of(run.snapshot, report.warnings)},
           {"known", json_of(run.snapshot, report.known)},
           {"suppressed", json_of(run.snapshot, report.suppressed)},
           {"unused_suppressions", Json::array()},
           {"at_peak", json_of(report.peak)},
           {"processes", Json::array()}};
  for (const PoolRow* pool : report.unseen_pools) top["unseen_pools"].push_back(pool->name);
  for (const Suppression& unused : report.unused_suppressions) {
    top["unused_suppressions"].push_back({{"pattern", unused.pattern}, {"place", unused.place}});
  }
  for (const Ledger& ledger : run.snapshot.ledgers) {
    Json& entry = top["processes"].emplace_back(totals_of(ledger));
    entry["peak_tensor_bytes"] = ledger.tensors ? Json(ledger.tensors->total.peak_bytes) : Json();
    const TensorUse& use = report.uses.at(&ledger);
    entry["tensors"] = ledger.tensors ? Json{{"roles", json_of(use.at_end, use.at_peak)},
                                             {"step", json_of(use.step)}}
                                      : Json();
    if (run.snapshot.ledgers.size() > 1) entry["at_peak"] = json_of(report.peaks.at(&ledger));
  }
  return to_text(top, 2) + "\n";
}

std::string baseline_json(const CheckReport& report) {
  std::map<std::string, uint64_t> bytes_by_key;
  for (const auto* findings : {&report.findings, &report.warnings, &report.known}) {
    for (const Finding& finding : *findings) {
      if (finding.as<RanOut>() != nullptr) continue;
      for (const Finding& line : finding.each_line()) {
        if (const std::string key = key_of(line); !key.empty())
          bytes_by_key[key] += line.amount.bytes;
      }
    }
  }
  Json top{{"schema", kJsonSchema},
           {"judged_tensors", true},
           {"peak_bytes", report.peak.bytes},
           {"findings", Json::array()}};
  for (const auto& [key, bytes] : bytes_by_key)
    top["findings"].push_back({{"key", key}, {"bytes", bytes}});
  top["at_peak"] = json_of(without_folders(report.peak));
  return baseline_text(top) + "\n";
}

}  // namespace cudaclean
