#include "render/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "files.h"
#include "memory/timeline.h"
#include "observe/own_code.h"
#include "render/finding.h"
#include "render/json.h"
#include "render/report_page.h"
#include "render/roles.h"
#include "render/stack_text.h"
#include "render/text.h"

namespace cudaclean {
namespace {

std::string short_name(const Frame& frame) {
  if (frame.function.empty() || frame.changed) {
    return fmt::format("{}+{:#x}", file_name(frame.module), frame.address);
  }
  if (frame.file.empty()) return short_function(frame);
  return fmt::format("{} {}:{}", short_function(frame), file_name(frame.file), frame.line);
}

// The processes of a job share most of their frames, so each is written once.
class FrameTable {
 public:
  // Outermost first.
  Json numbers_of(const Stack& stack) {
    Json numbers = Json::array();
    const Frame* own = user_frame(stack);
    for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
      const auto [entry, is_new] = numbers_.try_emplace(
          {describe(*frame), std::string(owner_of(*frame, own))}, frames_.size());
      if (is_new) {
        frames_.push_back({{"name", printable(short_name(*frame))},
                           {"detail", printable(entry->first.first)},
                           {"owner", printable(entry->first.second)}});
      }
      numbers.push_back(entry->second);
    }
    return numbers;
  }

  const Json& frames() const { return frames_; }

 private:
  std::map<std::pair<std::string, std::string>, size_t> numbers_;
  Json frames_ = Json::array();
};

uint64_t lifetime_ns(const Snapshot& snapshot, const Ledger& ledger) {
  const ledger::Header& header = ledger.header;
  const uint64_t last_ns = ledger.lives() ? snapshot.now_ns : header.ending.seen_ns;
  uint64_t lifetime = last_ns - std::min(last_ns, header.created_ns);
  for (const LedgerGpu& gpu : ledger.gpus) {
    if (!gpu.history.empty()) lifetime = std::max(lifetime, gpu.history.back().after_ns);
  }
  return lifetime;
}

// Pairs of microseconds and bytes, one for each change. A bucket counts with its highest value.
Json steps_of(const LedgerGpu& gpu) {
  Json steps = Json::array();
  uint64_t level = 0;
  for (const auto& [after_ns, bytes] : gpu.history) {
    if (bytes != level) steps.push_back({after_ns / 1000, bytes});
    level = bytes;
  }
  return steps;
}

uint64_t microseconds_into(const Ledger& ledger, uint64_t time_ns) {
  return gain(ledger.header.created_ns, time_ns) / 1000;
}

// Each is microseconds, and then the bytes of each role.
Json last_levels_of(const Ledger& ledger, const Timeline& timeline, const LedgerGpu& gpu) {
  constexpr size_t kMostLevels = 4000;
  Json levels = Json::array();
  for (const auto& [time_ns, roles] :
       levels_of(timeline, static_cast<uint8_t>(gpu.ordinal), kMostLevels)) {
    Json& level = levels.emplace_back(Json::array({microseconds_into(ledger, time_ns)}));
    for (const uint64_t bytes : roles.bytes) level.push_back(bytes);
  }
  return levels;
}

// Pairs of microseconds and the bytes that were asked for.
Json refusals_of(const Ledger& ledger, const Timeline& timeline, const LedgerGpu& gpu) {
  Json refusals = Json::array();
  for (const TensorEvent& event : timeline.events) {
    if (event.kind == TensorEvent::Kind::kRefused && event.gpu == gpu.ordinal)
      refusals.push_back({microseconds_into(ledger, event.time_ns), event.bytes});
  }
  return refusals;
}

Json gpus_of(const Snapshot& snapshot, const Profile& profile) {
  const Ledger& ledger = profile.ledger();
  const Timeline timeline = timeline_of(profile);
  Json gpus = Json::array();
  for (const LedgerGpu& gpu : ledger.gpus) {
    if (gpu.peak_bytes == 0) continue;
    const auto listed = std::ranges::find(snapshot.nvml.gpus, gpu.uuid, &NvmlGpu::uuid);
    gpus.push_back(
        {{"uuid", gpu.uuid},
         {"index", listed != snapshot.nvml.gpus.end() ? Json(listed->index) : Json()},
         {"ordinal", gpu.ordinal},
         {"name", printable(gpu.name)},
         {"total_bytes", gpu.total_bytes},
         {"steps", steps_of(gpu)},
         {"last_levels", last_levels_of(ledger, timeline, gpu)},
         {"refusals", refusals_of(ledger, timeline, gpu)},
         {"tensor_steps", ledger.tensors
                              ? steps_of(ledger.tensors->gpus[static_cast<size_t>(gpu.ordinal)])
                              : Json()}});
  }
  return gpus;
}

// Pairs of microseconds and names.
Json marks_of(const Ledger& ledger) {
  Json marks = Json::array();
  for (const ledger::Mark& mark : ledger.marks) {
    marks.push_back({microseconds_into(ledger, mark.time_ns), printable(mark.name)});
  }
  return marks;
}

Json sites_of(const Profile& profile, bool of_tensors, FrameTable& table) {
  const Ledger& ledger = profile.ledger();
  Json sites = Json::array();
  for (const Sample& sample : profile.samples()) {
    if (of_tensors ? !sample.is_tensor() : !sample.is_in(ledger::Account::kDevice)) continue;
    if (sample.at_peak.bytes == 0 && sample.unfreed().bytes == 0) continue;
    Json& site = sites.emplace_back(
        Json{{"stack", table.numbers_of(of_tensors ? ledger.python_stack(sample.stack)
                                                   : ledger.stack(sample.stack))},
             {"peak_bytes", sample.at_peak.bytes},
             {"end_bytes", sample.unfreed().bytes},
             {"holds_tensors", sample.holds_tensors}});
    if (!of_tensors) continue;
    for (const auto& [measure, moment] :
         {std::pair("peak_bytes", Moment::kPeak), std::pair("end_bytes", Moment::kNow)}) {
      Json& parts = site["parts"][measure] = Json::array();
      for (const Part& part : parts_of(sample, moment))
        parts.push_back({{"role", name_of(part.role)},
                         {"taker", printable(taker_of(part))},
                         {"bytes", part.bytes}});
    }
  }
  return sites;
}

Json jobs_in(const Report& report, const std::map<const Ledger*, size_t>& numbers) {
  Json jobs = Json::array();
  for (const std::vector<const Ledger*>& job : report.jobs) {
    Json processes = Json::array();
    uint64_t started_ns = UINT64_MAX;
    for (const Ledger* ledger : job) {
      processes.push_back(numbers.at(ledger));
      started_ns = std::min(started_ns, ledger->header.created_unix_ns);
    }
    jobs.push_back({{"command", printable(job[0]->title())},
                    {"user", printable(job[0]->user)},
                    {"started_unix_us", started_ns / 1000},
                    {"processes", std::move(processes)}});
  }
  return jobs;
}

}  // namespace

std::string report_json(const Report& report) {
  const Snapshot& snapshot = report.snapshot;
  FrameTable table;
  Json ledgers = Json::array();
  std::map<const Ledger*, size_t> numbers;
  for (const Ledger* ledger : report.ledgers) {
    numbers[ledger] = ledgers.size();
    const Profile profile(*ledger);
    ledgers.push_back(
        {{"pid", ledger->pid},
         {"command", printable(ledger->title())},
         {"user", printable(ledger->user)},
         {"state", name_of(ledger->state)},
         {"ending", describe_ending(snapshot, *ledger)},
         {"lives", ledger->lives()},
         {"complete", ledger->is_whole()},
         {"start_unix_us", ledger->header.created_unix_ns / 1000},
         {"lifetime_us", lifetime_ns(snapshot, *ledger) / 1000},
         {"peak_bytes", ledger->total().peak_bytes},
         {"live_bytes", ledger->total().live_bytes},
         {"gpus", gpus_of(snapshot, profile)},
         {"marks", marks_of(*ledger)},
         {"roles", json_of(roles_at(profile, Moment::kNow), roles_at(profile, Moment::kPeak))},
         {"sites", sites_of(profile, false, table)},
         {"tensor_sites", sites_of(profile, true, table)}});
  }
  Json findings = Json::array();
  for (const Finding& finding : report.findings) {
    const Stack& stack = finding.stack != 0 ? finding.ledger->stack(finding.stack) : Stack();
    const Frame* own = user_frame(stack);
    findings.push_back(
        {{"kind", finding.kind()},
         {"pid", finding.pid},
         {"process", numbers.contains(finding.ledger) ? Json(numbers[finding.ledger]) : Json()},
         {"message", printable(message_of(snapshot, finding))},
         {"source", own != nullptr ? printable(own->source) : ""},
         {"stack", table.numbers_of(stack)}});
  }
  return to_text({{"schema", kJsonSchema},
                  {"made_unix_us", snapshot.now_unix_ns / 1000},
                  {"jobs", jobs_in(report, numbers)},
                  {"processes", std::move(ledgers)},
                  {"findings", std::move(findings)},
                  {"frames", table.frames()},
                  {"problems", snapshot.problems}});
}

std::string report_html(const Report& report) {
  const std::string_view page = empty_report_page();
  const size_t place = page.find(kPlaceOfData);
  std::string html(page.substr(0, place));
  // Only a '<' can end a script element or open a comment in it, and JSON has one only in strings.
  for (const char character : report_json(report)) {
    if (character == '<') {
      html += "\\u003c";
    } else {
      html += character;
    }
  }
  return html.append(page.substr(place + kPlaceOfData.size()));
}

}  // namespace cudaclean
