#include "render/history.h"

#include <fmt/core.h>

#include <ctime>

#include "holders/diagnosis.h"
#include "render/json.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

constexpr size_t kMostEndsShown = 4;

std::string end_of(const Entry& entry) {
  if (!entry.has_ended) return "running";
  if (entry.signal) return signal_name(*entry.signal);
  if (entry.exit_status) return fmt::format("exit {}", *entry.exit_status);
  return entry.left_on_purpose ? "left" : "killed or crashed";
}

std::string who_is(const Entry& entry) {
  return entry.origin.rank ? fmt::format("rank {} (pid {})", *entry.origin.rank, entry.pid)
                           : fmt::format("pid {}", entry.pid);
}

// Such as: 8 processes. The first to fail was rank 3 (pid 4214) on node7. The others: SIGTERM (7)
std::string describe_members(const PastJob& job) {
  const Entry& first = job.first();
  std::string text = counted(job.processes.size(), "process");
  if (!first.has_failed()) return text;
  std::vector<std::pair<std::string, size_t>> ends;
  for (const Entry* entry : std::span(job.processes).subspan(1)) {
    auto same = std::ranges::find(ends, end_of(*entry), &decltype(ends)::value_type::first);
    if (same == ends.end()) same = ends.insert(same, {end_of(*entry), 0});
    ++same->second;
  }
  text += fmt::format(". The first to fail was {}{}. The others: ", who_is(first),
                      first.origin.host.empty() ? "" : " on " + first.origin.host);
  for (size_t at = 0; at < std::min(ends.size(), kMostEndsShown); ++at)
    text += fmt::format("{}{} ({})", at > 0 ? ", " : "", ends[at].first, ends[at].second);
  return text + (ends.size() > kMostEndsShown ? ", ..." : "");
}

double seconds_of(uint64_t unix_ns) {
  const uint64_t microseconds = unix_ns / 1000;
  return static_cast<double>(microseconds) / 1e6;
}

Json json_of(const Entry& entry) {
  return {{"pid", entry.pid},
          {"command", entry.command},
          {"user", entry.user},
          {"host", or_null(entry.origin.host)},
          {"slurm_job", or_null(entry.origin.slurm_job)},
          {"rank", or_null(entry.origin.rank)},
          {"started", seconds_of(entry.started_ns)},
          {"ended", entry.has_ended ? Json(seconds_of(entry.seen_ns)) : Json()},
          {"failed", entry.has_failed()},
          {"exit_status", or_null(entry.exit_status)},
          {"signal", or_null(entry.signal)},
          {"signal_name", entry.signal ? Json(signal_name(*entry.signal)) : Json()},
          {"peak_bytes", entry.peak_bytes},
          {"cause", or_null(entry.cause)},
          {"reason", or_null(entry.reason)}};
}

}  // namespace

std::string clock_time(uint64_t unix_ns) {
  const auto seconds = static_cast<time_t>(unix_ns / 1'000'000'000);
  tm local{};
  char text[32] = {};
  std::strftime(text, sizeof text, "%F %T", localtime_r(&seconds, &local));
  return text;
}

std::string render_failure_headline(const Entry& entry) {
  return printable(fmt::format(
             "\"{}\", {}, ran out of memory at {}. {}", abridged(entry.command), who_is(entry),
             clock_time(entry.ran_out_ns),
             entry.has_ended ? "Its end: " + end_of(entry) + "." : "It is still running.")) +
         "\n";
}

std::string history_text(const std::vector<PastJob>& jobs) {
  const bool has_slurm = std::ranges::any_of(
      jobs, [](const PastJob& job) { return !job.first().origin.slurm_job.empty(); });
  std::vector<std::string> headings{"ENDED", ">RAN", "USER", ">PID", ">PEAK", "HOW", "COMMAND"};
  if (has_slurm) headings.insert(headings.begin() + 3, ">SLURM");
  Table table(headings);
  for (const PastJob& job : jobs) {
    const Entry& first = job.first();
    std::vector<Table::Cell> row{
        clock_time(job.seen_ns),
        format_time(std::chrono::nanoseconds(job.seen_ns - job.started_ns)),
        first.user,
        std::to_string(first.pid),
        format_size(job.peak_bytes),
        {end_of(first), first.has_failed() ? Style::kBad : Style::kPlain},
        first.command};
    if (has_slurm) row.insert(row.begin() + 3, first.origin.slurm_job);
    table.add(std::move(row));
  }
  const std::vector<std::string> lines = table.lines(0);
  std::string text = lines[0];
  for (size_t at = 0; at < jobs.size(); ++at) {
    text += lines[at + 1];
    if (const Entry* entry = jobs[at].first_to_run_out())
      text += paragraph(Style::kBad, "out of memory:", entry->reason, 2);
    if (jobs[at].processes.size() > 1) text += "  " + printable(describe_members(jobs[at])) + "\n";
  }
  return text;
}

std::string history_json(const std::vector<PastJob>& jobs, const std::vector<Problem>& problems) {
  Json all = Json::array();
  for (const PastJob& job : jobs) {
    Json& one = all.emplace_back(json_of(job.first()));
    one["started"] = seconds_of(job.started_ns);
    one["ended"] = seconds_of(job.seen_ns);
    one["peak_bytes"] = job.peak_bytes;
    if (const Entry* entry = job.first_to_run_out()) {
      one["cause"] = entry->cause;
      one["reason"] = entry->reason;
    }
    Json& processes = one["processes"] = Json::array();
    for (const Entry* entry : job.processes) processes.push_back(json_of(*entry));
  }
  return to_text({{"schema", kJsonSchema}, {"jobs", std::move(all)}, {"problems", problems}}) +
         "\n";
}

}  // namespace cudaclean
